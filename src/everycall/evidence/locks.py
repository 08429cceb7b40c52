"""File locks that end with their process, however it ends, and that a forked child does not prolong."""

import fcntl
import os
import time

from everycall.evidence import layout

_held: set["Lock"] = set()


class Lock:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._identity = os.fstat(descriptor)
        _held.add(self)

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """Close the descriptor. In a forked child, this leaves the lock with the parent."""
        if self in _held:
            _held.discard(self)
            if is_open(self.descriptor, self._identity):
                os.close(self.descriptor)


def is_open(descriptor: int, identity: os.stat_result, *, linked: bool = False) -> bool:
    """A daemon may close every descriptor, after which the number can name one of its own files."""
    try:
        status = os.fstat(descriptor)
    except OSError:
        return False
    return os.path.samestat(status, identity) and (status.st_nlink > 0 or not linked)


def acquire(file: str, *, shared: bool = False, wait: float = 0) -> Lock | None:
    """None if another holds it for longer than `wait` seconds. Only an exclusive lock creates its file."""
    descriptor = layout.private(file, os.O_RDONLY if shared else os.O_RDWR | os.O_CREAT)
    lock = Lock(descriptor)
    deadline = time.monotonic() + wait
    try:
        while True:
            try:
                fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                return lock
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    lock.release()
                    return None
                time.sleep(0.01)
    except BaseException:
        lock.release()
        raise


def is_alive(directory: str, session: str) -> bool:
    try:
        lock = acquire(layout.path(directory, f"{session}.lock"), shared=True)
    except FileNotFoundError:
        return False
    if lock is not None:
        lock.release()
    return lock is None


def _release_inherited() -> None:
    for lock in list(_held):
        lock.release()


os.register_at_fork(after_in_child=_release_inherited)
