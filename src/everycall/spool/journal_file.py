"""The journal file that a process is appending to."""

import errno
import os

import msgspec

from everycall.evidence import frames, layout, locks
from everycall.evidence.journal import Entry, Start


class JournalFile:
    def __init__(self, directory: str, session: str, sequence: int, start: Start, first: Entry) -> None:
        self.name = f"{session}.{sequence}.journal"
        self.sequence = sequence
        self.start = start
        self._path = layout.path(directory, self.name)
        encode = msgspec.msgpack.encode
        data = frames.assemble([(frames.HEADER, encode(start)), (frames.ENTRY, encode(first))])
        self.size = self.starting_size = len(data)
        layout.publish(directory, self.name, data, session, durable=False)
        try:
            self._descriptor = os.open(self._path, os.O_WRONLY)
        except OSError:
            layout.remove(self._path)
            raise
        self._identity = os.fstat(self._descriptor)
        self.closed = False

    def is_usable(self) -> bool:
        """False once the file is deleted, or the program has closed our descriptor."""
        return not self.closed and locks.is_open(self._descriptor, self._identity, linked=True)

    def append(self, entry: Entry) -> None:
        if not self.is_usable():
            raise FileNotFoundError(errno.ENOENT, "The journal was deleted or closed", self._path)
        data = frames.frame(frames.ENTRY, msgspec.msgpack.encode(entry), self.size)
        try:
            layout.write_at(self._descriptor, data, self.size)
        except OSError:
            os.ftruncate(self._descriptor, self.size)
            raise
        self.size += len(data)

    def close(self) -> None:
        if not self.closed and locks.is_open(self._descriptor, self._identity):
            os.close(self._descriptor)
        self.closed = True
