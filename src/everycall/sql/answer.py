"""A query in flight. It runs on a thread of its own, so that a deadline or Ctrl-C can always end the wait."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Generator

from everycall.sql.cells import Row
from everycall.sql.execution import Batch, Execution
from everycall.sql.outcome import Evaluations, Outcome, QueryError, conclude

POLL_SECONDS = 0.05
STOP_SECONDS = 1.0


class Answer:
    """`columns` is known from the first batch on, and `outcome` and `error` once the batches end."""

    def __init__(self, execution: Execution, max_wall: float | None) -> None:
        self.columns: list[str] = []
        self.value_columns: list[str] = []
        self.error: QueryError | None = None
        self.outcome: Outcome = {}
        self._execution = execution
        self._max_wall = max_wall
        self._handoff: queue.Queue[Batch | QueryError | None] = queue.Queue(maxsize=1)
        self._cancelled = False

    def cancel(self) -> None:
        """Safe from any thread and from a signal handler."""
        self._cancelled = True

    def batches(self) -> Generator[list[Row]]:
        deadline = math.inf if self._max_wall is None else time.monotonic() + self._max_wall
        execution = self._execution
        evaluations = Evaluations()
        rows = 0
        worker = threading.Thread(target=self._produce, name="everycall-query", daemon=True)
        worker.start()
        try:
            while isinstance(item := self._next(deadline), Batch):
                self.columns, self.value_columns = execution.columns, execution.value_columns
                evaluations.add(item.evaluations)
                rows += len(item.rows)
                yield item.rows
            self.error = item
        finally:
            self._stop(worker)
        evaluations.add(execution.evaluations)
        self.outcome = conclude(evaluations, rows, execution.snapshot, execution.damage, self.error)
        if self.error:
            self.error.outcome = self.outcome

    def _produce(self) -> None:
        self._handoff.put(self._execution.run(self._handoff.put))

    def _next(self, deadline: float) -> Batch | QueryError | None:
        while not self._cancelled:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                message = f"The query ran for more than {self._max_wall:g} s."
                return QueryError("time_budget", message, "Narrow it with a filter.")
            with contextlib.suppress(queue.Empty):
                return self._handoff.get(timeout=min(remaining, POLL_SECONDS))
        return QueryError("cancelled", "The query was cancelled.", "Run it again for the whole answer.")

    def _stop(self, worker: threading.Thread) -> None:
        """A worker that is still indexing a large store is left to finish that step and clean up by itself."""
        deadline = time.monotonic() + STOP_SECONDS
        while worker.is_alive() and time.monotonic() < deadline:
            self._execution.stop()
            with contextlib.suppress(queue.Empty):
                self._handoff.get_nowait()
            worker.join(POLL_SECONDS / 10)
