"""Bare threads, which `threading.enumerate()` does not show and nothing joins at exit."""

from __future__ import annotations

import _thread
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _native(name: str) -> Any:
    """gevent may have replaced it with one that makes greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    return getattr(_thread, name) if monkey is None else monkey.get_original("_thread", name)


start_thread, thread_id = map(_native, ("start_new_thread", "get_ident"))
allocate_lock = _native("allocate_lock")


def wait_until_gone(system_thread: int, deadline: float) -> None:
    """The system counts a thread for a moment after its last line."""
    while os.path.exists(f"/proc/self/task/{system_thread}") and time.monotonic() < deadline:
        os.sched_yield()
