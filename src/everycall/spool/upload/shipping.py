"""Sending a store's pending uploads, each process's files in order, and letting go of them for a receipt."""

import hashlib
import os
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import attrgetter

import msgspec

from everycall.evidence import frames, journal, layout, locks, outbox, owner, signals
from everycall.evidence.outbox import PendingUpload
from everycall.settings import Settings
from everycall.spool.upload.client import Client, ServerError
from everycall.spool.upload.messages import LARGEST_UPLOAD, Chunk, Receipt, Upload

UPLOAD_BYTES = 2 << 20
UPLOAD_FILES = 256
_JOURNAL_HEADER_BYTES = 512


def shipper_factory(settings: Settings) -> Callable[[], "Shipper"]:
    def new_shipper() -> Shipper:
        return Shipper(settings.store, Client(str(settings.upload_url), settings.token))

    new_shipper()  # the first one reads the proxy settings, which the program's tests may change later
    return new_shipper


class Shipper:
    """Several may work on one store at once: a file that is sent twice counts once."""

    def __init__(self, directory: str, client: Client) -> None:
        self.files = self.bytes = 0
        self.too_large: list[str] = []
        self.client = client
        self._directory = directory
        self._renewed: dict[str, int] = {}

    def ship_all(self, *, also_of_live: bool = True) -> None:
        for session in dict.fromkeys(pending.session for pending in outbox.listing(self._directory)):
            if also_of_live or not locks.is_alive(self._directory, session):
                self.ship(session)

    def ship(self, session: str, *, even_nothing: bool = False) -> None:
        """Raises ServerError, and what has no receipt stays pending."""
        # The files of a journal that is still there may not all be queued yet, and they must arrive together.
        sealed_below, generation_at = self._oldest_journal(session)
        pending = [each for each in outbox.listing(self._directory) if each.session == session]
        pending = [each for each in pending if each.sequence < sealed_below]
        for chunks, is_last in self._uploads(pending):
            if chunks or even_nothing:
                alive = locks.is_alive(self._directory, session)
                self._send(Upload(session, alive, chunks, generation_at if is_last else 0))

    def _oldest_journal(self, session: str) -> tuple[float, int]:
        """Its number, and the start of its content generation."""
        for name in layout.journal_names(self._directory):
            owner, sequence = layout.origin(name)
            if owner == session:
                try:
                    with open(layout.path(self._directory, name), "rb", buffering=0) as file:
                        head = file.read(_JOURNAL_HEADER_BYTES)
                except FileNotFoundError:
                    return sequence, 0
                return sequence, journal.read_start(frames.Reader(head, growing=True)).generation_at
        return float("inf"), 0

    def _uploads(self, pending: list[PendingUpload]) -> Iterator[tuple[list[Chunk], bool]]:
        chunks: list[Chunk] = []
        size = 0
        for _, together in groupby(pending, attrgetter("sequence")):
            if size >= UPLOAD_BYTES or len(chunks) >= UPLOAD_FILES:
                yield chunks, False
                chunks, size = [], 0
            for chunk in filter(None, map(self._read, together)):
                # Only huge dumps fill an upload by themselves.
                if size + len(chunk.data) > LARGEST_UPLOAD - UPLOAD_BYTES or len(chunks) >= 2 * UPLOAD_FILES:
                    yield chunks, False
                    chunks, size = [], 0
                chunks.append(chunk)
                size += len(chunk.data)
        yield chunks, True

    def _read(self, pending: PendingUpload) -> Chunk | None:
        file = outbox.path(self._directory, pending.name)
        try:
            with owner.Acting(self._directory):
                data = layout.read(file)
        except FileNotFoundError:
            return None
        if len(data) > LARGEST_UPLOAD - UPLOAD_BYTES:
            with owner.Acting(self._directory):
                os.rename(file, f"{file}.too-large")  # It would hold up all later files for ever.
            self.too_large.append(f"{file}.too-large")
            return None
        return Chunk(pending.name, hashlib.sha256(data).hexdigest(), data)

    def _send(self, upload: Upload) -> None:
        reply = self.client.post("/v1/uploads", msgspec.msgpack.encode(upload), "application/msgpack")
        try:
            receipt = msgspec.msgpack.decode(reply, type=Receipt)
        except msgspec.DecodeError:
            receipt = None
        if receipt is None or any(receipt.accepted.get(chunk.name) != chunk.sha256 for chunk in upload.chunks):
            raise ServerError(f"{self.client.url} gave no receipt.", "Check that it is an everycall server's address.")
        for chunk in upload.chunks:
            with owner.Acting(self._directory):
                layout.remove(outbox.path(self._directory, chunk.name))
            self.files += 1
            self.bytes += len(chunk.data)
        if receipt.renew_generation and upload.generation_at > self._renewed.get(upload.session, 0):
            self._renewed[upload.session] = upload.generation_at
            signals.send(self._directory, signals.ERASE)
