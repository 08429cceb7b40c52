"""Turn handles into values, a batch at a time and in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from everycall.sql.source import Source
from everycall.sql.values import handles
from everycall.sql.values.paths import UNAVAILABLE, Step, follow

FIRST_BATCH = 32
LARGEST_BATCH = 65_536
BATCH_BYTES = 8 << 20
CACHE_BYTES = 64 << 20
CACHE_ENTRY_OVERHEAD = 200


class Reader:
    """Keeps what it has loaded, up to a budget, because a query often filters on a value and then prints it."""

    def __init__(self, source: Source, check_wanted: Callable[[], None]) -> None:
        self._source = source
        self._check_wanted = check_wanted
        self._cache: dict[str, bytes] = {}
        self._cached_bytes = 0

    def batches(self, wanted: Sequence[str], parse: Callable[[bytes], Any]) -> Iterator[list[Any]]:
        """The value of each handle, in order. The size of the values so far sets the size of the next batch."""
        start, size = 0, FIRST_BATCH
        while batch := wanted[start : start + size]:
            self._check_wanted()
            paths: list[list[Step]] = []
            if handles.SEPARATOR in "".join(batch):
                split = [handles.split(handle) for handle in batch]
                batch, paths = [origin for origin, _ in split], [steps for _, steps in split]
            text = b"[%b]" % b",".join(self._texts(batch))
            values = parse(text)
            for index, steps in enumerate(paths):
                for step in steps:
                    values[index] = follow(values[index], step)
            yield values
            start += size
            size = max(1, min(size * 16, LARGEST_BATCH, size * BATCH_BYTES // len(text)))

    def _texts(self, origins: Sequence[str]) -> list[bytes]:
        cache = self._cache
        cids = list({origin[1:]: None for origin in origins if origin[0] == handles.STORED and origin not in cache})
        loaded = self._source.load_values(cids) if cids else {}
        fresh = {handles.STORED + cid: text if type(text) is bytes else _marker(text) for cid, text in loaded.items()}
        texts = [fresh.get(origin) or cache.get(origin) or _unstored(origin) for origin in origins]
        self._cached_bytes += sum(map(len, fresh.values())) + CACHE_ENTRY_OVERHEAD * len(fresh)
        if self._cached_bytes <= CACHE_BYTES:
            cache.update(fresh)
        return texts


def _unstored(origin: str) -> bytes:
    return _marker(origin[1:]) if origin[0] == handles.ABSENT else origin.encode()


def _marker(state: object) -> bytes:
    return f'{{"{UNAVAILABLE}":"{state}"}}'.encode()
