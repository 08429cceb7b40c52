"""Uploading from inside the program. Each turn is a thread of its own, so the writer never waits for a server."""

from __future__ import annotations

import _thread
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from everycall.errors import EverycallError, warn
from everycall.evidence import layout, locks, outbox, owner
from everycall.recorder.platform import faults
from everycall.recorder.platform.threads import Wakeup, start_thread, wait_until_gone

if TYPE_CHECKING:
    from everycall.settings import Settings
    from everycall.spool.upload.shipping import Shipper

HEARTBEAT_SECONDS = 15
ORPHANS_SECONDS = 30
LONGEST_BACKOFF_SECONDS = 30
# The rest of the budget is room for the runs that are open.
FULL_AT = 0.85
_QUIET_FAILURES = 4
_BEHIND_AFTER_SECONDS = 2
# A fork lets a turn have this long in all, which is enough for a healthy server nearby.
_GRACE_SECONDS = 0.05
_AFTER_FORK_SECONDS = 1


class Uploader:
    def __init__(self, settings: Settings, session: str, new_shipper: Callable[[], Shipper]) -> None:
        self._settings, self._session, self._new_shipper = settings, session, new_shipper
        self._shipper: Shipper | None = None
        self._busy = self._has_work = self._interrupted = self._full = False
        self._idle = Wakeup()
        self._waiters: list[Wakeup] = []
        self._system_thread = self._failures = 0
        self._began_at = self._retry_at = self._heartbeat_at = self._orphans_at = self._measure_at = 0.0

    @property
    def is_failing(self) -> bool:
        return self._failures >= _QUIET_FAILURES

    def is_full(self, budget: int) -> bool:
        """Whether what awaits upload fills the budget. It is measured only while uploads are behind."""
        if (started := time.monotonic()) >= self._measure_at:
            self._full = outbox.size(self._settings.store) >= budget * FULL_AT
            self._measure_at = started + 20 * (time.monotonic() - started)
        return self._full

    def tick(self, sealed: bool, waiters: list[Wakeup], may_start: bool) -> None:
        """Begin a turn if one is due. `waiters` are woken after the next turn, or at once while the server fails."""
        self._has_work |= sealed or bool(waiters)
        now = time.monotonic()
        if self._failures:
            for waiter in waiters:
                waiter.set()
        else:
            self._waiters += waiters
        if may_start and not self._busy and now >= self._retry_at and (self._has_work or now >= self._heartbeat_at):
            self._busy, self._interrupted, self._idle, self._began_at = True, False, Wakeup(), now
            try:
                start_thread(self._run)
            except RuntimeError:  # The interpreter is shutting down, or has no thread to spare.
                self._busy = False

    def pause(self, seconds: float) -> None:
        """End the turn that is under way, so that a fork finds no thread of ours."""
        deadline = time.monotonic() + seconds
        if self._busy and not self._idle.wait(self._began_at + _GRACE_SECONDS - time.monotonic()):
            self._interrupted, self._retry_at = True, time.monotonic() + _AFTER_FORK_SECONDS
            if (shipper := self._shipper) is not None:
                shipper.client.interrupt()
            self._idle.wait(deadline - time.monotonic())
        if not self._busy:
            wait_until_gone(self._system_thread, deadline - time.monotonic())

    def drain(self, waiters: list[Wakeup]) -> None:
        """The last turn, on the caller's thread. One that is still under way may send the same files."""
        self._turn(self._new_shipper(), heartbeat=False)
        for waiter in waiters:
            waiter.set()

    def _run(self) -> None:
        self._system_thread = _thread.get_native_id()
        try:
            while True:
                waiters, self._waiters, self._has_work = self._waiters, [], False
                shipper = self._shipper = self._shipper or self._new_shipper()
                if not self._interrupted:
                    self._turn(shipper, heartbeat=time.monotonic() >= self._heartbeat_at)
                for waiter in waiters:
                    waiter.set()
                if self._interrupted or not self._waiters:
                    break
        except BaseException as error:
            faults.report(error)
            self._retry_at = time.monotonic() + LONGEST_BACKOFF_SECONDS
        finally:
            if self._interrupted:
                self._shipper, self._has_work = None, True
            self._busy = False
            self._idle.set()

    def _turn(self, shipper: Shipper, heartbeat: bool) -> None:
        files = shipper.files
        try:
            shipper.ship(self._session, even_nothing=heartbeat)
            if heartbeat or shipper.files > files:
                self._heartbeat_at = time.monotonic() + HEARTBEAT_SECONDS
            self._ship_orphans(shipper)
        except (EverycallError, OSError) as error:
            if not self._interrupted:
                self._back_off(error, getattr(error, "retry_after", 0), getattr(error, "exit_code", 0) == 2)
        else:
            self._failures = 0
            if not self._full:
                self._measure_at = time.monotonic() + _BEHIND_AFTER_SECONDS
        if shipper.too_large:
            warn("upload size", f"{shipper.too_large[0]} is too large to upload, and was set aside.")

    def _ship_orphans(self, shipper: Shipper) -> None:
        """What ended processes have not uploaded. One process at a time sees to it."""
        store = self._settings.store
        if time.monotonic() < self._orphans_at:
            return
        with owner.Acting(store):
            lock = locks.acquire(f"{store}/{layout.UPLOAD_LOCK}")
        if lock:
            with lock:
                shipper.ship_all(also_of_live=False)
            self._orphans_at = time.monotonic() + ORPHANS_SECONDS

    def _back_off(self, error: Exception, asked_seconds: float, refused: bool) -> None:
        self._failures += 1
        self._has_work = True
        seconds = min(max(2.0 ** min(self._failures - 2, 8), asked_seconds), LONGEST_BACKOFF_SECONDS)
        # Spread out, so that a fleet does not return all at once. The program's random sequence is left alone.
        self._retry_at = time.monotonic() + seconds * (1 + os.urandom(1)[0] / 512)
        if refused or self.is_failing:
            warn("upload", f"cannot upload: {error} The files wait in {outbox.path(self._settings.store)}.")
