"""The Claude Agent SDK, whose requests a child process makes. They are rebuilt from the messages that it sends back.

A step's request holds only what is new since the last one, as the history and the system prompt stay in the child.
"""

import re
import time
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from everycall.formats.endpoints import recognise
from everycall.formats.exchange import Json, decode_object
from everycall.formats.framing import as_event
from everycall.recorder import hooks
from everycall.recorder.hooks import BROKEN, LEFT, READ, Attempt, argument, first_argument, watch

FILE, TRANSPORT = "/claude_agent_sdk/_internal/transport/subprocess_cli.py", "SubprocessCLITransport"
# A message's counts, and the same in a result's totals for each model.
COUNTS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
}

sessions: "WeakKeyDictionary[object, Session]" = WeakKeyDictionary()


class Step:
    """One request. Its answer comes a block at a time, each in a message with the same id."""

    def __init__(self, origin: hooks.Origin, sent: list[Json], sent_at: int, message: Json) -> None:
        self.message, self._blocks, self._calls_tools = message, 0, False
        body = msgspec.json.encode({"model": message.get("model"), "messages": sent})
        self._attempt = Attempt(origin, recognise("POST", "/v1/messages"), body, None, sent_at)
        self._attempt.source = "reported"
        self._attempt.answered(200, {})
        self._attempt.feed(as_event({"type": "message_start", "message": message | {"content": []}}))

    def add(self, message: Json, error: object) -> None:
        self.message = message
        for block in message.get("content") or ():
            self._attempt.feed(as_event({"type": "content_block_start", "index": self._blocks, "content_block": block}))
            self._blocks += 1
            self._calls_tools |= block.get("type") == "tool_use"
        if error:
            self._attempt.feed(as_event({"type": "error", "error": {"message": str(error)}}))

    def end(self, ending: str, usage: Json) -> None:
        at = self._attempt.heard_at
        if ending == READ:
            reason = self.message.get("stop_reason") or ("tool_use" if self._calls_tools else "end_turn")
            delta = {"stop_reason": reason}
            self._attempt.feed(as_event({"type": "message_delta", "delta": delta, "usage": usage}))
            self._attempt.feed(as_event({"type": "message_stop"}))
        self._attempt.end(ending, at)


class Session:
    """The main agent and each subagent take steps of their own, told apart by the tool call that started them."""

    def __init__(self, resumed: bool) -> None:
        self._origin: hooks.Origin | None = None
        self._unsent: dict[object, list[Json]] = {}
        self._heard_at: dict[object, int] = {}
        self._steps: dict[object, Step] = {}
        self._counted: dict[str, dict[str, int]] = {}  # in this turn, by model
        # The child's totals by model when the turn began. Those of a resumed session may include earlier processes'.
        self._totals: Json | None = None if resumed else {}

    def take(self, event: Json, *, from_program: bool) -> None:
        kind, agent = event.get("type"), event.get("parent_tool_use_id")
        if kind == "user":
            if from_program and self._origin is None:  # not where the child is read, which may serve many runs
                self._origin = hooks.origin_here()
            self._unsent.setdefault(agent, []).append(event["message"])
            self._heard_at[agent] = time.time_ns()
        elif kind == "assistant" and (event["message"].get("model") != "<synthetic>" or event.get("error")):
            message, step = event["message"], self._steps.get(agent)
            if step is None or step.message.get("id") != message.get("id"):
                self._end_step(agent, READ)
                sent, sent_at = self._unsent.pop(agent, []), self._heard_at.pop(agent, 0)
                step = self._steps[agent] = self._step(sent, sent_at, message)
            step.add(message, event.get("error"))
        elif kind == "result":
            self._settle(event)

    def end(self, ending: str) -> None:
        for agent in list(self._steps):
            self._end_step(agent, ending)
        self._origin, self._unsent, self._heard_at, self._counted = None, {}, {}, {}

    def __del__(self) -> None:
        hooks.guarded(self.end, LEFT)

    def _step(self, sent: list[Json], sent_at: int, message: Json) -> Step:
        return Step(self._origin or hooks.origin_here(), sent, sent_at, message)

    def _end_step(self, agent: object, ending: str, more_output: int = 0) -> None:
        if (step := self._steps.pop(agent, None)) is not None:
            usage = dict(step.message.get("usage") or {})
            usage["output_tokens"] = (usage.get("output_tokens") or 0) + more_output
            counted = self._counted.setdefault(str(step.message.get("model")), dict.fromkeys(COUNTS, 0))
            for name in COUNTS:
                counted[name] += usage.get(name) or 0
            step.end(ending, usage)

    def _settle(self, result: Json) -> None:
        """A step's count of its output is only an early one. The turn's last step takes the rest of the true total."""
        for agent in [agent for agent in self._steps if agent is not None]:
            self._end_step(agent, READ)
        last = self._steps[None].message if None in self._steps else {}
        model = str(last.get("model"))
        spent = self._spent(result, model)
        early = self._uncounted(model, spent.get(model, {}))["output_tokens"] - _counts(last)["output_tokens"]
        self._end_step(None, READ, max(early, 0))
        for name, used in spent.items():  # work that no message showed, such as a subagent's output or a summary
            if any((rest := self._uncounted(name, used)).values()):
                self._step([], 0, {"model": name}).end(READ, rest)
        self.end(READ)

    def _spent(self, result: Json, model: str) -> dict[str, Json]:
        """In this turn, by model. A result's `usage` has only the main agent's steps."""
        totals, earlier = result.get("modelUsage"), self._totals
        self._totals = totals or earlier
        if not totals or earlier is None:
            return {model: result.get("usage") or {}} if None in self._steps else {}
        if any(
            totals.get(name, {}).get(key, 0) < earlier[name].get(key, 0) for name in earlier for key in COUNTS.values()
        ):
            earlier = {}  # the child has begun to count afresh
        spent: dict[str, Json] = {}
        for name, used in totals.items():
            # The totals name a model as it was asked for, perhaps in several ways, and a message as it answered.
            dated = re.escape(name.partition("[")[0]) + r"([-@]\d{8})?"
            answered = [known for known in (model, *self._counted) if re.fullmatch(dated, known)]
            whole = spent.setdefault(answered[0] if answered else name, dict.fromkeys(COUNTS, 0))
            for count, key in COUNTS.items():
                whole[count] += used.get(key, 0) - earlier.get(name, {}).get(key, 0)
        return spent

    def _uncounted(self, model: str, used: Json) -> dict[str, int]:
        counted = self._counted.get(model, {})
        return {name: max((used.get(name) or 0) - counted.get(name, 0), 0) for name in COUNTS}


def _counts(message: Json) -> dict[str, int]:
    return {name: (message.get("usage") or {}).get(name) or 0 for name in COUNTS}


def install() -> None:
    watch(FILE, f"{TRANSPORT}.write", started=_written)
    watch(FILE, f"{TRANSPORT}._read_messages_impl", yielded=_read, returned=_ended, raised=_ended)


def _session_of(transport: Any) -> Session:
    if transport not in sessions:
        sessions[transport] = Session(bool(transport._options.resume or transport._options.continue_conversation))
    return sessions[transport]


def _written(frame: FrameType, _: object) -> None:
    for line in argument(frame, "data").encode(errors="replace").splitlines():
        _session_of(first_argument(frame)).take(decode_object(line), from_program=True)


def _read(frame: FrameType, value: object) -> None:
    if type(event := hooks.yielded_item(value)) is dict:
        _session_of(first_argument(frame)).take(event, from_program=False)


def _ended(frame: FrameType, error: BaseException | None) -> None:
    _session_of(first_argument(frame)).end(BROKEN if isinstance(error, Exception) else LEFT)
