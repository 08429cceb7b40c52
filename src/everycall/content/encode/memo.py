# cython: boundscheck=False, wraparound=False
"""Remember how recent pieces of input were encoded, so that a history sent again costs one comparison per message."""

import cython
from cython.cimports.everycall.content.encode.memo import Entry
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcmp, memcpy

RING_SIZE = cython.declare(uint64_t, 8 << 20)
MAX_ENTRY = cython.declare(uint64_t, 3 << 20)
SLOTS = cython.declare(uint64_t, 1 << 16)
SLOT_SHIFT = cython.declare(cython.int, 48)


@cython.final
@cython.cclass
class Memo:
    """Entries, each followed by its input and its output, overwrite the oldest in a ring.

    A slot holds an entry's position counted from the first byte ever written, which shows whether it is still there.
    """

    def __cinit__(self) -> None:
        self.ring = cython.cast(cython.p_uchar, calloc(RING_SIZE, 1))
        self.slots = cython.cast(cython.pointer[uint64_t], calloc(SLOTS, 8))
        if self.ring == cython.NULL or self.slots == cython.NULL:
            raise MemoryError
        self.forget()

    def __dealloc__(self) -> None:
        free(self.ring)
        free(self.slots)

    def forget(self) -> cython.void:
        self.written += 3 * RING_SIZE - self.written % RING_SIZE

    def find(self, key: uint64_t, source: cython.p_const_uchar, available: cython.Py_ssize_t) -> cython.pointer[Entry]:
        """The entry under `key`, if its input is exactly what `source` starts with."""
        position: uint64_t = self.slots[key >> SLOT_SHIFT]
        if self.written - position > RING_SIZE:
            return cython.NULL
        entry: cython.pointer[Entry] = cython.cast(cython.pointer[Entry], self.ring + position % RING_SIZE)
        if entry.key != key or entry.source_length > available or memcmp(entry + 1, source, entry.source_length):
            return cython.NULL
        return entry

    def add(self, entry: Entry, source: cython.p_const_uchar, encoded: cython.p_const_uchar) -> cython.void:
        size: uint64_t = (cython.sizeof(Entry) + entry.source_length + entry.encoded_length + 7) // 8 * 8
        if size > MAX_ENTRY:
            return
        if self.written % RING_SIZE + size > RING_SIZE:
            self.written += RING_SIZE - self.written % RING_SIZE
        at: cython.p_uchar = self.ring + self.written % RING_SIZE
        memcpy(at, cython.address(entry), cython.sizeof(Entry))
        memcpy(at + cython.sizeof(Entry), source, entry.source_length)
        memcpy(at + cython.sizeof(Entry) + entry.source_length, encoded, entry.encoded_length)
        self.slots[entry.key >> SLOT_SHIFT] = self.written
        self.written += size
