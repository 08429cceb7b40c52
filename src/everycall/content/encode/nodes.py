# cython: boundscheck=False, wraparound=False
"""The text being encoded, whose tail can be moved out into a content-addressed node and replaced by a reference."""

from _blake2 import blake2b

import cython
from cython.cimports.cpython.buffer import PyBUF_READ
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory
from cython.cimports.everycall.content.encode.nodes import CHUNK_LEVELS, Chunks
from cython.cimports.everycall.content.snapshot import Buffer
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcpy, memmove

from everycall.content.encode.pause import pause
from everycall.evidence import values

REFERENCE = cython.declare(cython.uchar, values.REFERENCE)
CID_SIZE = cython.declare(cython.Py_ssize_t, values.CID_SIZE)
# blake2b gives up the GIL for anything longer, and a busy program then keeps it for 5 ms.
HASH_PIECE = cython.declare(cython.Py_ssize_t, 2040)
PIECES_PER_PAUSE = cython.declare(cython.Py_ssize_t, 128)
# The cids written lately: 2 MiB in sets of four. One that is pushed out is only written again.
SEEN_SETS = cython.declare(cython.Py_ssize_t, 1 << 15)
SET_WORDS = cython.declare(cython.Py_ssize_t, 8)
MIN_CHUNK = cython.declare(cython.Py_ssize_t, 192)
MEAN_CHUNK = cython.declare(uint64_t, 512)
MAX_CHUNK = cython.declare(cython.Py_ssize_t, 8192)
CHUNKS_PER_CHUNK = cython.declare(cython.int, 16)
MIXER = cython.declare(uint64_t, 0x9E3779B97F4A7C15)


def quick_hash(data: cython.p_const_uchar, length: cython.Py_ssize_t) -> uint64_t:
    """For chunk boundaries and cache slots only: a collision costs space or time, never correctness."""
    state: uint64_t = length
    word: uint64_t = 0
    while length >= 8:
        memcpy(cython.address(word), data, 8)
        state = (state ^ word) * MIXER
        state ^= state >> 29
        data += 8
        length -= 8
    while length:
        length -= 1
        word = word << 8 | data[length]
    state = (state ^ word) * MIXER
    return state ^ state >> 32


@cython.final
@cython.cclass
class Nodes(Buffer):
    def __init__(self) -> None:
        self.fresh = []
        self.forget()

    def __dealloc__(self) -> None:
        free(self.seen)

    def forget(self) -> cython.int:
        # Untouched pages of a new block cost no memory.
        seen: cython.p_void = calloc(SEEN_SETS * SET_WORDS, 8)
        if seen == cython.NULL:
            raise MemoryError
        free(self.seen)
        self.seen = cython.cast(cython.pointer[uint64_t], seen)
        return 0

    def digest(self, start: cython.Py_ssize_t) -> bytes:
        if self.used - start <= HASH_PIECE:
            return blake2b(self.data[start : self.used]).digest()
        state = blake2b()
        while start < self.used:
            length: cython.Py_ssize_t = min(HASH_PIECE, self.used - start)
            state.update(PyMemoryView_FromMemory(cython.cast(cython.p_char, self.data + start), length, PyBUF_READ))
            start += length
            self.until_pause -= 1
            if self.until_pause < 0:
                self.until_pause = PIECES_PER_PAUSE
                pause()
        return state.digest()

    def is_new(self, cid: cython.p_const_uchar) -> cython.bint:
        words = cython.declare(uint64_t[2])
        memcpy(words, cid, 16)
        entries: cython.pointer[uint64_t] = self.seen + words[0] % SEEN_SETS * SET_WORDS
        at: cython.Py_ssize_t = 0
        while at < SET_WORDS and (entries[at] != words[0] or entries[at + 1] != words[1]):
            at += 2
        memmove(entries + 2, entries, 8 * min(at, SET_WORDS - 2))
        entries[0], entries[1] = words[0], words[1]
        return at == SET_WORDS

    def store(self, start: cython.Py_ssize_t) -> bytes:
        digest: bytes = self.digest(start)
        cid: bytes = cython.cast(cython.p_char, digest)[:CID_SIZE]
        node: bytes = self.data[start : self.used]
        if self.is_new(cid):
            self.fresh.append((cid, node))
        return cid

    def share(self, start: cython.Py_ssize_t) -> cython.int:
        """Make the text from `start` on a node."""
        cid: bytes = self.store(start)
        self.used = start
        self.put(REFERENCE)
        return self.add(cid)

    def finish(self) -> bytes:
        """The cid of the whole text."""
        if self.used == 1 + CID_SIZE and self.data[0] == REFERENCE:
            return self.data[1 : self.used]
        return self.store(0)

    def begin_chunks(self, chunks: cython.pointer[Chunks]) -> cython.void:
        level: cython.int
        for level in range(CHUNK_LEVELS):
            chunks.starts[level] = self.used

    def end_item(self, chunks: cython.pointer[Chunks], item_hash: uint64_t, weight: cython.Py_ssize_t) -> cython.int:
        """Close a chunk of items where their content says so, so that a list that grows or slides keeps its chunks.

        A run of chunks is closed in the same way, which keeps the list's own node short.
        """
        is_boundary: cython.bint = item_hash % MEAN_CHUNK < cython.cast(uint64_t, weight)
        level: cython.int
        lower: cython.int
        for level in range(CHUNK_LEVELS):
            size: cython.Py_ssize_t = self.used - chunks.starts[level]
            if size < MAX_CHUNK and not (is_boundary and size >= MIN_CHUNK):
                break
            self.share(chunks.starts[level])
            is_boundary = self.data[self.used - 1] % CHUNKS_PER_CHUNK == 0
            for lower in range(level + 1):
                chunks.starts[lower] = self.used + 1  # after the comma
        return 0
