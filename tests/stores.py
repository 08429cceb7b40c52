"""A store that a test fills with facts of its own, through the recorder's spool, and reads in SQL."""

import zlib
from collections import defaultdict
from types import NoneType
from typing import get_args, get_origin

import made_up
import msgspec

import everycall
from everycall.evidence import facts
from everycall.spool.spool import Spool

SESSION = "a" * 16
SECOND = 10**9
NOON = 1_767_268_800 * SECOND  # 2026-01-01 12:00 UTC
_USUAL = {"revision_id": "rev", "status": "succeeded", "started_at": NOON, "session_id": SESSION}


def run_id(number=1, session=SESSION):
    return f"b{number:015x}{session}"


def fact(kind, /, **given):
    """A fact whose other fields are as dull as their types allow."""
    for field in msgspec.structs.fields(kind):
        if field.required and field.name not in given:
            if field.name == "run_id":
                given["run_id"] = run_id()
            elif field.name.endswith("_state"):
                given[field.name] = "not_applicable"
            elif NoneType not in get_args(field.type):
                given[field.name] = _USUAL.get(field.name, (get_origin(field.type) or field.type)())
            else:
                given[field.name] = None
    return kind(**given)


def node_id(path):
    return zlib.crc32(path.encode()) - 2**31


def dictionary(*paths):
    """The dictionary for paths such as `job/ask`. `job/+audit` is a spawn, and `job/ask@2` a second call site."""
    found = [fact(facts.Revision, capture_policy_version="p1")]
    for path in paths:
        above, _, last = path.rpartition("/")
        name = last.lstrip("+").partition("@")[0]
        kind = "synthetic" if name == "main" else "function"
        found += [
            fact(facts.Function, function_id=node_id(name), fqn=f"app.{name}", kind=kind, module="app"),
            fact(
                facts.Path,
                node_id=node_id(path),
                parent_node_id=node_id(above) if above else None,
                function_id=node_id(name),
                depth=path.count("/"),
                edge_kind="spawn" if last[0] == "+" else "call" if above else "root",
            ),
        ]
    return found


def context(path, **given):
    calls = given.setdefault("calls_started", 1)
    given.setdefault("calls_succeeded", calls - given.get("calls_errored", 0))
    return fact(facts.Context, node_id=node_id(path), **given)


class Store:
    def __init__(self, directory):
        self.directory = directory
        self._nodes = []

    def value(self, role, content):
        """The fields that give a fact this value. It is stored by the next write."""
        self._nodes.append(made_up.node(msgspec.json.encode(content)))
        return {f"{role}_state": "available", f"{role}_cid": self._nodes[-1][0]}

    def start(self, *settled, still_open=(), session=SESSION):
        """A process that stays alive until its spool is closed."""
        spool = Spool(made_up.settings(self.directory), session, "rev")
        spool.append(_by_kind(settled), _by_kind(still_open), self._nodes)
        self._nodes = []
        return spool

    def write(self, *settled, session=SESSION):
        self.start(*settled, session=session).close()

    def query(self, sql, **params):
        return everycall.query(sql, params, source=self.directory, internal=True)

    def sql(self, sql, state="complete", **params):
        result = self.query(sql, **params)
        assert result.outcome["resultState"] == state, result.outcome
        return [tuple(row.values()) for row in result.rows]


def _by_kind(rows):
    grouped = defaultdict(list)
    for row in rows:
        grouped[type(row)].append(row)
    return dict(grouped)


def flip_a_bit(path, at=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at] ^= 1
    path.write_bytes(data)
