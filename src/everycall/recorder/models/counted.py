"""Remember which answers have been counted, for every process that writes to the store.

The file is a hash table of a fixed size. A bucket holds the digests of its latest keys, so the oldest are forgotten.
"""

import os
from _blake2 import blake2b

from everycall.evidence import layout, locks

DIGEST, BUCKET, BUCKETS = 8, 512, 8192


def add(store: str, keys: list[str]) -> list[bool]:
    """Whether each key is new. However many there are, the file is read and written once."""
    digests = [blake2b(key.encode(errors="replace"), digest_size=DIGEST + 2).digest() for key in keys]
    places = [int.from_bytes(digest[DIGEST:]) % BUCKETS * BUCKET for digest in digests]
    start, size = min(places), max(places) + BUCKET - min(places)
    lock = locks.acquire(os.path.join(store, layout.COUNTED), wait=1)
    if lock is None:
        raise TimeoutError
    with lock:
        table = bytearray(os.pread(lock.descriptor, size, start).ljust(size, b"\0"))
        are_new = []
        for digest, place in zip(digests, places, strict=True):
            at = place - start
            are_new.append(table.find(digest[:DIGEST], at, at + BUCKET) < 0)
            if are_new[-1]:
                table[at : at + BUCKET] = digest[:DIGEST] + table[at : at + BUCKET - DIGEST]
        if any(are_new):
            layout.write_at(lock.descriptor, bytes(table), start)
    return are_new
