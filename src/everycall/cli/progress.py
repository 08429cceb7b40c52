"""A line on the terminal while a long command works."""

import sys
import threading
import time
from typing import Self

AFTER_SECONDS = 1.0
EVERY_SECONDS = 0.25


class Progress:
    """It ticks on a thread of its own, because a large query gives no row until it has sorted them all."""

    def __init__(self, doing: str) -> None:
        self.share = 0.0
        self._doing = doing
        self._ended = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        """Remove the line for good, before something else is written to the terminal."""
        self._ended.set()
        if self._ticker.is_alive():
            self._ticker.join()

    def _tick(self) -> None:
        started = time.monotonic()
        if self._ended.wait(AFTER_SECONDS):
            return
        while not self._ended.wait(EVERY_SECONDS):
            line = f"{self._doing}: {self.share:.0%} after {time.monotonic() - started:.0f} s"
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
