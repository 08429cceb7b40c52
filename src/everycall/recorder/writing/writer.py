"""The writer's thread: when it flushes, and how others wait for it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import time

from everycall.recorder import faults
from everycall.recorder.monitor import calls, clock, interpreter
from everycall.recorder.process import sigterm
from everycall.recorder.writing.bell import Bell
from everycall.recorder.writing.threads import allocate_lock, start_thread, thread_id, wait_until_gone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from everycall.evidence.facts import Revision
    from everycall.recorder.identity.project_code import ProjectCode
    from everycall.recorder.writing.flusher import Flusher
    from everycall.settings import Settings

FLUSH_SECONDS = 0.25
EXTRA_FRAMES = 300
FIRST_UPKEEP_SECONDS, UPKEEP_SECONDS = 5, 60
LONGEST_PAUSE_SECONDS = 2
LONGEST_UPLOAD_WAIT_SECONDS = 1.5

# A module is in `sys.modules` before it is whole, and some code takes one from there without importing it, as
# `dataclasses` does `typing`. So what the writer needs from outside everycall is loaded before its thread starts.
# `_blake2` is the part of `hashlib` that does not load OpenSSL, which takes 4 MiB.
LIBRARIES = (
    "_blake2",
    "ast",
    "contextlib",
    "fnmatch",
    "json",
    "msgspec",
    "struct",
    "weakref",
    "everycall.evidence.zstd",
)
for library in LIBRARIES:
    __import__(library)


class Writer:
    """A `dormant` writer leaves no trace unless the process runs some of the project's code.

    `before_flush` is told whether somebody waits for the flush. `on_sigterm` is to end every run.
    """

    def __init__(
        self,
        settings: Settings,
        project_code: ProjectCode,
        upkeep: Callable[[bool], None],
        *,
        before_flush: Callable[[bool], None],
        on_sigterm: Callable[[], None],
        dormant: bool,
        revision: Revision | None = None,
    ) -> None:
        self._settings, self._project_code, self._upkeep = settings, project_code, upkeep
        self._before_flush, self._on_sigterm, self._revision = before_flush, on_sigterm, revision
        self._dormant_at = calls.calls_begun() if dormant else None
        self._flusher: Flusher | None = None
        self.bell = Bell()
        self.wake = self.bell.ring
        self._waiters: list[tuple[Bell, Bell]] = []
        self._running = allocate_lock()
        self._thread: int | None = None
        self._system_thread = 0
        self._forks: list[None] = []  # one entry for each fork that is under way
        self._closing = False
        self._flush_at = time.monotonic() + FLUSH_SECONDS
        self._upkeep_at = time.monotonic() + FIRST_UPKEEP_SECONDS

    @property
    def revision(self) -> Revision | None:
        return self._revision if self._flusher is None else self._flusher.revision

    @property
    def is_dormant(self) -> bool:
        return self._dormant_at == calls.calls_begun()

    def resume(self) -> None:
        if self._running.acquire(False):
            try:
                start_thread(self._run, ())
            except RuntimeError:  # no more threads; the next flush or fork tries again
                self._running.release()

    def fork_is_over(self) -> None:
        if self._forks:
            self._forks.pop()
        if not self._forks:
            self.resume()

    def pause_for_fork(self) -> None:
        """End the thread, so that a fork copies no lock that it holds and finds the process single-threaded."""
        self._forks.append(None)
        if self._thread != thread_id():
            self.wake()
            deadline = time.monotonic() + LONGEST_PAUSE_SECONDS
            if self._running.acquire(timeout=LONGEST_PAUSE_SECONDS):
                self._running.release()
                wait_until_gone(self._system_thread, deadline)
        if self._flusher is not None and self._flusher.uploader is not None:
            self._flusher.uploader.pause(LONGEST_PAUSE_SECONDS)

    def flush(self, seconds: float) -> bool:
        """Wait for a flush, and say whether all so far is durable."""
        return self.is_dormant or (self._await_flush(seconds) and bool(self._flusher and self._flusher.is_up_to_date))

    def close(self, seconds: float) -> bool:
        """Wait for the last flush, and say whether it came in time."""
        self._closing = True
        return self._await_flush(seconds)

    def _await_flush(self, seconds: float) -> bool:
        if self._thread == thread_id():  # a finalizer that the collector runs here cannot wait for this thread
            return False
        self.resume()
        deadline = time.monotonic() + seconds
        written, uploaded = Bell(), Bell()
        self._waiters.append((written, uploaded))
        self.wake()
        if not written.wait(seconds):
            return False
        if self._flusher is not None and self._flusher.uploader is not None:
            uploaded.wait(min(deadline - time.monotonic(), LONGEST_UPLOAD_WAIT_SECONDS))
        return True

    def forsake(self) -> None:
        if self._flusher is not None and self._flusher.spool is not None:
            self._flusher.spool.forsake()

    def _run(self) -> None:
        # Signals are for the program's threads.
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        self._thread, self._system_thread = thread_id(), _thread.get_native_id()
        interpreter.deepen_this_thread(EXTRA_FRAMES)
        while self._wait_for_work():
            waiters, self._waiters = self._waiters, []
            terminated = sigterm.was_received()
            closing = terminated or (self._closing and bool(waiters))
            self._flush_at = time.monotonic() + FLUSH_SECONDS
            sealed = False
            try:
                if terminated:
                    self._on_sigterm()
                if not self.is_dormant:
                    sealed = self._flush(closing or bool(waiters), closing)
            except Exception as error:
                faults.report(error)
            # After a SIGTERM, standing down ends the process, so the upload comes first. A timer bounds it.
            if closing and not terminated:
                sigterm.stand_down()
            for written, _ in waiters:
                written.ring()
            try:
                self._upload(sealed, [uploaded for _, uploaded in waiters], closing)
            except Exception as error:
                faults.report(error)
            if terminated:
                sigterm.stand_down()
            if closing:
                return
        self._thread = None
        self._running.release()
        if self._waiters or not self._forks:  # either may have come about since the loop ended
            self.resume()

    def _wait_for_work(self) -> bool:
        if not self._waiters and not self._forks and not sigterm.was_received():
            self.bell.wait(self._flush_at - time.monotonic())
        return not self._forks or bool(self._waiters) or sigterm.was_received() or time.monotonic() > self._flush_at

    def _flush(self, awaited: bool, closing: bool) -> bool:
        if self._flusher is None:
            from everycall.recorder.writing.flusher import Flusher

            self._flusher = Flusher(self._settings, self._project_code, self._revision)
        clock.refine()
        self._before_flush(awaited)
        sealed = self._flusher.flush(exact=awaited, closing=closing)
        spool = self._flusher.spool
        if spool is None:
            return False
        if closing:
            spool.close()
        elif awaited and self._flusher.is_up_to_date:
            spool.sync()
        if closing or (not awaited and (sealed or time.monotonic() > self._upkeep_at)):
            self._upkeep_at = time.monotonic() + UPKEEP_SECONDS
            self._upkeep(closing)
        return sealed

    def _upload(self, sealed: bool, waiters: list[Bell], closing: bool) -> None:
        if self._flusher is None or (uploader := self._flusher.uploader) is None:
            return
        if closing:
            uploader.drain()
            for waiter in waiters:
                waiter.ring()
        else:
            uploader.tick(sealed, waiters, may_start=not self._forks)
