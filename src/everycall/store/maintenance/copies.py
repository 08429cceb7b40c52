"""Finding what the runs above, below and beside erased runs hold of them, in a store or on a server.

An error passes up through every caller and is kept at each, alone, as a cause or in a group. Arguments and results
are kept again by the calls that pass them on, and tags are inherited. So copies are found by what they contain.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from everycall.evidence import values
from everycall.evidence.columns import Columns
from everycall.evidence.facts import Call, Error, Fact, Run, ToolCall, session_of
from everycall.evidence.tombstones import PERSONAL_TAGS, Copies

type Row = dict[str, Any]
# Gives, with their `FIELDS`, the facts of some tables in which any of some fields has one of its run ids.
type Fetch = Callable[[list[type[Fact]], Mapping[str, Collection[str]]], Iterable[tuple[type[Fact], Row]]]

_WITH_VALUES: list[type[Fact]] = [Call, Error, ToolCall]
TABLES: tuple[type[Fact], ...] = (Run, *_WITH_VALUES)
FIELDS = {
    *("run_id", "parent_run_id", "status", "other_subjects", "other_tenants", "labels", *PERSONAL_TAGS),
    *("total_errors", "reasons", "error"),
    *(f"{role}_cid" for table in TABLES for role in table.VALUES),
}
# Shorter texts and numbers are in too many values by chance.
_SHORTEST_TEXT, _SHORTEST_PART, _SMALLEST_NUMBER = 3, 6, 1000
_LONGEST_PART = 256  # since a copy may have been cut
_VALUES_AT_ONCE = 256
_NOT_THE_PROGRAMS = ("$unavailable", "$opaque", "length", "type")


def find(fetch: Fetch, load_nodes: values.LoadNodes, erased: set[str]) -> dict[str, Copies]:
    """The copies, by the run that has them."""
    runs, below, above = _family(fetch, erased)
    copies: dict[str, Copies] = defaultdict(Copies)
    for run_id, ancestors in above.items():
        inherited = {tag for each in ancestors for tag in _own_tags(runs, each, erased)}
        copies[run_id].tags = {name for name, _ in inherited & _tags(runs[run_id])}
    # Arguments go down, and what a run of several people gave to a run of one is that person's.
    above = {run_id: {each for each in ancestors if _is_of_one(runs[each])} for run_id, ancestors in above.items()}
    sources = {each for relatives in (*below.values(), *above.values()) for each in relatives}
    facts: dict[str, list[tuple[type[Fact], Row]]] = defaultdict(list, {key: [(Run, row)] for key, row in runs.items()})
    for table, row in fetch(_WITH_VALUES, {"run_id": {*sources, *below, *above}}) if sources else ():
        facts[row["run_id"]].append((table, row))

    searches: dict[str, frozenset[bytes]] = {}
    for run_id in {*below, *above}:
        wanted = {cid for each in above.get(run_id, ()) for cid in _cids(facts[each], _is_input)}
        wanted.update(cid for each in below.get(run_id, ()) for cid in _cids(facts[each], _may_pass_up))
        # The erased run may not have been allowed to keep the value of the error that it failed with.
        failures = [
            row
            for each in below.get(run_id, ())
            for table, row in facts[each]
            if table is Call and "root" in row["reasons"] and row["error"]
        ]
        numbers = set(map(_exception, failures))
        for _, row in facts[run_id]:
            if _exception(row) in numbers and (cid := _error_cid(row)):
                copies[run_id].cids.add(cid)
                wanted.add(cid)
        if run_id not in runs or runs[run_id]["status"] == "running":  # The errors may be on their way up.
            copies[run_id].cids.update(row["error_cid"] for row in failures if row["error_cid"])
        searches[run_id] = frozenset(wanted)

    texts = {cid: set(_texts(value)) for cid, value in _load(set().union(*searches.values()), load_nodes)}
    for run_id, wanted_cids in searches.items():
        if telling := {text for cid in wanted_cids for text in texts[cid]}:
            # An error's message often has the repr of what it is about.
            parts = {form for text in telling if len(text) >= _SHORTEST_PART for form in _forms(text[:_LONGEST_PART])}
            for cid, value in _load(set(_cids(facts[run_id], lambda *_: True)), load_nodes):
                own = set(_texts(value))
                if not telling.isdisjoint(own) or any(map("\0".join(own).__contains__, parts)):
                    copies[run_id].cids.add(cid)
    thrown = [row for each in sources & erased for table, row in facts[each] if table is Error]
    if thrown and below:
        children = fetch([Run], {"parent_run_id": below.keys()})
        beside = {row["run_id"] for _, row in children if row["total_errors"]} - runs.keys()
        for run_id, cid in _errors_passed_on(fetch, load_nodes, thrown, beside):
            copies[run_id].cids.add(cid)
    return {run_id: found for run_id, found in copies.items() if found.cids or found.tags}


def matching(facts: Columns, wanted: Mapping[str, Collection[str]]) -> Iterator[tuple[type[Fact], Row]]:
    for table, fields in facts.items():
        for row in {
            row for name, run_ids in wanted.items() for row, each in enumerate(fields[name]) if each in run_ids
        }:
            yield table, {name: cells[row] for name, cells in fields.items()}


def _family(fetch: Fetch, erased: set[str]) -> tuple[dict[str, Row], dict[str, set[str]], dict[str, set[str]]]:
    """The erased runs and their relatives; and for each that stays, the erased runs below it, and those above it."""
    runs: dict[str, Row] = {}
    upwards, downwards, asked_up, asked_down = erased, erased, set(erased), set(erased)
    while upwards or downwards:
        rows = [row for _, row in fetch([Run], {"run_id": upwards, "parent_run_id": downwards})]
        runs.update((row["run_id"], row) for row in rows)
        upwards = {row["parent_run_id"] for row in rows if row["run_id"] in upwards} - asked_up - {None}
        downwards = {row["run_id"] for row in rows if row["parent_run_id"] in downwards} - asked_down
        asked_up |= upwards
        asked_down |= downwards
    below: dict[str, set[str]] = defaultdict(set)
    above: dict[str, set[str]] = defaultdict(set)
    for run_id in runs.keys() & asked_down:
        seen = {run_id}
        parent = runs[run_id]["parent_run_id"]
        while parent is not None and parent not in seen:
            seen.add(parent)
            if run_id in erased and parent not in erased:
                below[parent].add(run_id)
            elif parent in erased and run_id not in erased and parent in runs:
                above[run_id].add(parent)
            parent = runs[parent]["parent_run_id"] if parent in runs else None
    return runs, dict(below), dict(above)


def _errors_passed_on(
    fetch: Fetch, load_nodes: values.LoadNodes, thrown: list[Row], run_ids: set[str]
) -> Iterator[tuple[str, bytes]]:
    """The errors of other runs that are one of `thrown`, or were raised while it was being handled.

    Many runs fail alike, so a message that a run raised itself is its own.
    """
    rows = [row for _, row in fetch([Call, Error], {"run_id": run_ids})] if run_ids else []
    errors = [(row, cid) for row in rows if (cid := _error_cid(row))]
    cids = {cid for _, cid in errors}.union(filter(None, map(_error_cid, thrown)))
    messages = {cid: list(_messages(value)) for cid, value in _load(cids, load_nodes)}
    theirs = {message for row in thrown for message in messages.get(row["value_cid"], [])[:1] if message}
    exceptions = set(map(_exception, thrown))
    own = {(row["run_id"], *messages[cid][:1]) for row, cid in errors if _exception(row) not in exceptions}
    for row, cid in errors:
        taken_over = (each for each in theirs.intersection(messages[cid]) if (row["run_id"], each) not in own)
        if _exception(row) in exceptions or any(taken_over):
            yield row["run_id"], cid


def _exception(row: Row) -> tuple[str, int | None]:
    """An exception has one number in its process."""
    return session_of(row["run_id"]), row.get("error")


def _error_cid(row: Row) -> bytes | None:
    return row.get("error_cid") or row.get("value_cid")


def _messages(error: object) -> Iterator[str]:
    """Its own, then those of its causes and members."""
    if isinstance(error, dict):
        yield str(error.get("message", ""))
        members = error.get("exceptions")
        for each in (error.get("cause"), *(members if isinstance(members, list) else ())):
            yield from _messages(each)


def _tags(run: Row) -> set[tuple[str, str]]:
    return {*((name, run[name]) for name in PERSONAL_TAGS if run[name] is not None), *(run["labels"] or {}).items()}


def _own_tags(runs: dict[str, Row], run_id: str, erased: set[str]) -> set[tuple[str, str]]:
    """Those that it did not inherit from a run that stays."""
    parent = runs[run_id]["parent_run_id"]
    return _tags(runs[run_id]) - (_tags(runs[parent]) if parent in runs and parent not in erased else set())


def _is_of_one(run: Row) -> bool:
    return not run["other_subjects"] and not run["other_tenants"]


def _is_input(table: type[Fact], row: Row, role: str) -> bool:
    return role == "input" or (table is Call and role == "args" and "root" in row["reasons"])


def _may_pass_up(table: type[Fact], row: Row, role: str) -> bool:
    return table in (Run, Error) or role == "error" or (table is Call and "root" in row["reasons"])


def _cids(facts: list[tuple[type[Fact], Row]], wanted: Callable[[type[Fact], Row, str], bool]) -> Iterator[bytes]:
    for table, row in facts:
        yield from (cid for role in table.VALUES if (cid := row[f"{role}_cid"]) and wanted(table, row, role))


def _forms(text: str) -> tuple[str, str]:
    return text, repr(text)[1:-1]


def _load(cids: set[bytes], load_nodes: values.LoadNodes) -> Iterator[tuple[bytes, object]]:
    """A value that is not there reads as None."""
    for some in itertools.batched(cids, _VALUES_AT_ONCE):
        for cid, text in values.assemble(some, load_nodes).items():
            try:
                yield cid, values.parse(text) if isinstance(text, bytes) else None
            except msgspec.DecodeError:  # such as a number that is out of range
                yield cid, repr(text)


def _texts(value: object) -> Iterator[str]:
    match value:
        case str() if len(value) >= _SHORTEST_TEXT and value != "[redacted]":
            yield value
        case int() | float() if abs(value) >= _SMALLEST_NUMBER:
            yield str(value)
        case list():
            for item in value:
                yield from _texts(item)
        case dict():
            for key, item in value.items():
                if key not in _NOT_THE_PROGRAMS:
                    yield from _texts(item)
