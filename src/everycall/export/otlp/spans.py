"""Turn the span query's rows into batches of spans, in whichever encoding the destination takes."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, Protocol

from everycall.export.delivery import Piece
from everycall.export.otlp import messages
from everycall.export.otlp.query import ATTRIBUTES, CONTENT, HEAD, span_query
from everycall.export.selection import period_slices, rows_of, select
from everycall.reports.runs import Period
from everycall.sql import Session
from everycall.sql.cells import Row, as_json
from everycall.version import VERSION

SCOPE = "everycall", VERSION
# Receivers commonly refuse a request over 4 MiB, and a collector's file receiver a line over 1 MiB.
BATCH_BYTES = 512 << 10
SLICE_RUNS = 200_000
REMEMBERED_ATTRIBUTES = 16_384
_NOT_CAPTURED = {"$unavailable": "not_captured"}
_FIRST_CONTENT = len(HEAD) + len(ATTRIBUTES)
_STATUS, _ERROR = (len(HEAD) + ATTRIBUTES.index(name) for name in ("everycall.status", "error.type"))

type Value = str | bool | int | float | list[str]


class Span(NamedTuple):
    """Ids are hex, and the attributes are already encoded."""

    trace_id: str
    span_id: str
    parent_id: str | None
    linked_trace_id: str | None
    name: str
    kind: int
    start_ns: int
    end_ns: int
    failed: bool
    attributes: list[bytes]


class Encoding(Protocol):
    def attribute(self, key: str, value: Value) -> bytes: ...

    def span(self, span: Span) -> bytes: ...

    def request(self, resources: list[tuple[dict[str, Value], list[bytes]]]) -> bytes:
        """An export request, from each resource's attributes and encoded spans."""


class Traces:
    """The counts are final once the pieces end. `uncaptured` is the values that policy never meant to keep."""

    def __init__(
        self, session: Session, sql: str | None, params: Mapping[str, object], period: Period, content: bool
    ) -> None:
        self.runs = self.running = self.uncaptured = 0
        # Sorting spans takes memory, so they come in slices.
        if sql is None:
            slices = [(each, "") for each in period_slices(session, period, SLICE_RUNS)]
        else:
            chosen = select(session, sql, params, dict.fromkeys(("run_id", "execution_id"), ("runs", "run_id")))
            slices = [(period, ids) for ids in chosen.slices]
        self._slices = len(slices)
        answers = (
            session.stream(span_query(bool(ids), each, content), {"ids": ids, **each._asdict()}) for each, ids in slices
        )
        self._rows = chain.from_iterable(map(rows_of, answers))

    def pieces(self, encoding: Encoding) -> Iterator[Piece]:
        # Most attributes recur, and encoding them is most of the work.
        @lru_cache(REMEMBERED_ATTRIBUTES)
        def attribute(key: str, value: Any) -> bytes:
            return encoding.attribute(key, [value] if key == "gen_ai.response.finish_reasons" else value)

        batch = _Batch()
        for row in self._rows:
            span = encoding.span(_span(row, attribute, encoding))
            run_id, place, *_, service, revision_id, git_commit, total = row[: len(HEAD)]
            if batch.count and batch.size + len(span) > BATCH_BYTES:
                yield batch.piece(encoding, min(1, self.runs / (total * self._slices)))
                batch = _Batch()
            batch.add(run_id, (service, revision_id, git_commit), span)
            self.uncaptured += row[_FIRST_CONTENT:].count(_NOT_CAPTURED)
            if place == 0:
                self.runs += 1
                self.running += row[_STATUS] == "running"
        if batch.count:
            yield batch.piece(encoding, 1)


def _span(row: Row, attribute: Callable[[str, Any], bytes], encoding: Encoding) -> Span:
    run_id, _, span_id, parent_id, parent_run_id, name, kind, start, duration = row[:9]
    given = zip(ATTRIBUTES, row[len(HEAD) :], strict=False)
    attributes = [attribute(key, value) for key, value in given if value is not None]
    if content := row[_FIRST_CONTENT:]:
        attributes += [encoding.attribute(*pair) for pair in _content(dict(zip(CONTENT, content, strict=True)))]
    end, failed = start + (duration or 0), row[_ERROR] is not None
    return Span(run_id, span_id, parent_id, parent_run_id, name, kind, start, end, failed, attributes)


def _content(values: dict[str, Any]) -> Iterator[tuple[str, Value]]:
    for key, value in values.items():
        if isinstance(value, dict) and "$unavailable" in value:
            yield f"everycall.unavailable.{key.rpartition('.')[2]}", value["$unavailable"]
        elif value is not None and key in messages.READERS:
            yield from messages.READERS[key](value).items()
        elif value is not None:
            yield key, as_json(value)


class _Batch:
    def __init__(self) -> None:
        self.size = self.count = 0
        self._run_ids: set[str] = set()
        self._spans: dict[tuple[str | None, str, str | None], list[bytes]] = {}

    def add(self, run_id: str, resource: tuple[str | None, str, str | None], span: bytes) -> None:
        self._spans.setdefault(resource, []).append(span)
        self._run_ids.add(run_id)
        self.size += len(span)
        self.count += 1

    def piece(self, encoding: Encoding, share: float) -> Piece:
        resources = [(_resource(*resource), spans) for resource, spans in self._spans.items()]
        return Piece(encoding.request(resources), self._run_ids, self.count, share)


def _resource(service: str | None, revision_id: str, git_commit: str | None) -> dict[str, Value]:
    return {
        "service.name": service or "unknown_service",
        "service.version": revision_id,
        **({"vcs.ref.head.revision": git_commit} if git_commit else {}),
        # Calls that were only counted have no span, so a trace is not the whole of its run.
        "everycall.lossy": True,
    }
