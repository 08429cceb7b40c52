"""Facts, values and settings for tests that write a store without recording a program."""

import hashlib
import time
from types import SimpleNamespace

from everycall.evidence.facts import Call, Context, Run
from everycall.recorder.spool import Spool


def settings(store, **changes):
    defaults = {
        "max_store_size": 2 << 30,
        "keep_content": None,
        "keep_structure": None,
        "keep_content_by_tenant": {},
        "keep_success_ratio": 1.0,
        "feedback_window": 3 * 86400.0,
    }
    return SimpleNamespace(store=str(store), **defaults | changes)


def spool(store, session="s1", **changes):
    return Spool(settings(store, **changes), session, "rev")


def node(body):
    return hashlib.blake2b(body, digest_size=16).digest(), body


def run(run_id, status="succeeded", **fields):
    return Run(
        run_id, None, "rev", "entrypoint", "app.job", 1, time.time_ns(), 5, status, 0, 1, 0, 0, 1, 1, 0, **fields
    )


def context(run_id, node_id=1, calls=1):
    return Context(run_id, "rev", node_id, calls, calls, 0, 0, 0, 1, 500, 0, 0, 0, [9, calls], False)


def call(run_id, cid, number=1, generation=0):
    now = time.time_ns()
    values = "available", cid, "not_applicable", None, "not_applicable", None
    return Call(run_id, "rev", number, None, 1, 0, 1, None, now, now, 5, "succeeded", ["root"], *values, generation)
