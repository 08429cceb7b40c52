"""Count work that goes on at the provider, whose answers the program fetches later, perhaps more than once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from everycall.formats.exchange import Reply, Request
from everycall.recorder.core.state import count_issue, current_session
from everycall.recorder.models import counted

if TYPE_CHECKING:
    from everycall.recorder.core.state import Run
    from everycall.recorder.models.accounting import Accounting
    from everycall.recorder.models.attempts import Attempt
    from everycall.recorder.models.rows import RequestRow

MOST_AWAITED = 256


class Jobs:
    def __init__(self, run: Run, accounting: Accounting) -> None:
        self._run, self._accounting = run, accounting
        # By job: the row of the request that began it, which stays open, and the status that its own reply gave it.
        self._awaited: dict[str, tuple[RequestRow, str]] = {}
        self._under_way: set[Attempt] = set()
        # Results that were sent while the stream that asked for them was still open.
        self._early: list[tuple[Attempt, list[Any]]] = []

    def attempt_changed(self, attempt: Attempt, ending: str | None) -> None:
        """For one whose model only its reply names, if it has any answer. It has no row until it ends."""
        tools = self._accounting.tools
        if ending is not None and attempt.weight is None:  # it has been read
            return
        if attempt not in self._under_way:
            self._under_way.add(attempt)
            tools.request_sent(attempt, [])
            return
        if ending is None:
            return
        self._under_way.remove(attempt)
        reply = attempt.read_reply(ending)
        if attempt.endpoint.fetches:
            self._fetched(attempt, reply, ending)
        else:
            request = attempt.read_request()
            request.model = request.model or reply.response_model
            self._accounting.record(attempt, ending)
            self._early.append((attempt, request.tool_results))
        tools.reply_came(attempt, None)
        for sender, results in self._early:
            tools.results_sent(sender, results)
        del self._early[: -MOST_AWAITED if self._under_way else None]

    def began(self, attempt: Attempt, row: RequestRow, reply: Reply) -> None:
        """Take note of a request's own reply."""
        if reply.keys:
            self._remember(attempt, reply.keys)
        if reply.is_under_way and reply.job is not None:
            self._close(reply.job)
            self._awaited[reply.job], row.fact.status = (row, row.fact.status), "running"
            row.settled = False
            if len(self._awaited) > MOST_AWAITED:
                self._give_up(next(iter(self._awaited)))

    def settle(self) -> None:
        for job in list(self._awaited):
            self._give_up(job)

    def _fetched(self, attempt: Attempt, fetch: Reply, ending: str) -> None:
        if fetch.answers and (fetch.problem or attempt.overlong):
            reason = "reply_too_long" if attempt.overlong else "reply_not_parsed"
            count_issue(self._run, "value_capture", "model_request", reason)
        are_new = self._remember(attempt, [reply.keys[0] for reply in fetch.answers]) if fetch.answers else ()
        for reply, is_new in zip(fetch.answers, are_new, strict=True):
            row = self._close(reply.job)
            if is_new:
                is_the_job = reply.job == reply.response_id  # and not one of its several answers
                self._record(attempt, reply, row if is_the_job else None, ending)
        attempt.reply, attempt.weight = Reply(), None

    def _record(self, attempt: Attempt, reply: Reply, row: RequestRow | None, ending: str) -> None:
        """An answer completes the row that waits for it, or else has its own."""
        previous = attempt.endpoint.id if attempt.endpoint.operation == "batch" else None
        attempt.stand_for(row, Request(model=reply.response_model, previous_response_id=previous), reply)
        if row is None:
            self._accounting.record(attempt, ending)
        else:
            first_token_ns = row.fact.first_token_ns
            self._accounting.reopen(attempt, row)
            self._accounting.record(attempt, ending)
            row.fact.first_token_ns = first_token_ns
            row.fact.duration_ns = max(attempt.started_at + attempt.ended_at - attempt.born - row.fact.started_at, 0)

    def _remember(self, attempt: Attempt, keys: list[str]) -> list[bool]:
        # A mock gives the same ids in every run.
        scope = attempt.endpoint.provider if attempt.source == "network" else self._run.id
        try:
            return counted.add(current_session().settings.store, [f"{scope} {key}" for key in keys])
        except OSError:
            count_issue(self._run, "profiler", "model_request", "may_be_counted_twice")
            return [True] * len(keys)

    def _close(self, job: str | None) -> RequestRow | None:
        if job not in self._awaited:
            return None
        row, status = self._awaited.pop(job)
        row.fact.status = status
        self._accounting.close(row)
        return row

    def _give_up(self, job: str) -> None:
        self._close(job)
        count_issue(self._run, "profiler", "model_request", "answer_not_fetched")
