# cython: boundscheck=False, wraparound=False
"""What the settings and the built-in rules say about each field name, remembered for the names seen lately."""

from __future__ import annotations

import cython
from cython.cimports.everycall.content.redact.fields import HARMLESS, INERT, LISTED, PERSONAL, SECRET

from everycall.content.redact.names import STEMS, normalize, sensitivity
from everycall.content.redact.shapes import personal_patterns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.settings import Settings

MAX_KNOWN = 4096
MAX_NAME = cython.declare(cython.Py_ssize_t, 96)
RARITY = cython.declare(cython.uint[32])
for _rank, _letter in enumerate("etaoinsrlhdcumpfgywbvkxjqz"):
    RARITY[ord(_letter) & 31] = _rank


@cython.cclass
class Fields:
    def __init__(self, settings: Settings) -> None:
        self.known = {}
        self.redacted = frozenset(map(normalize, settings.redact_fields))
        self.inert = frozenset(map(normalize, settings.inert_fields))
        self.hides_personal = settings.redact != "secrets"
        if self.hides_personal:
            personal_patterns()
        for stem in (*STEMS, *self.redacted, *self.inert):
            self.expect(stem.encode())
            if not stem.isascii():
                self.expect(stem.upper().encode())

    def expect(self, stem: bytes) -> cython.int:
        """Mark a stem's rarest three letters in a row. Most names hold no marked three, and need no closer look."""
        trigram: cython.uint = 0
        rarest: cython.uint = 0
        best: cython.uint = 0
        step: cython.uint = 1
        byte: cython.uchar
        for byte in stem:
            if byte > 127 or ord("a") <= byte | 32 <= ord("z"):
                trigram, step = (trigram << 5 | byte & 31) & 0x7FFF, min(step << 5, 1 << 20)
                rarity: cython.uint = RARITY[trigram >> 10] + RARITY[trigram >> 5 & 31] + RARITY[trigram & 31]
                if step < 1 << 20 or rarity > best or not stem.isascii():
                    rarest, best = trigram, rarity
        # Anything may come before a shorter stem.
        while rarest < 0x8000:
            self.trigrams[rarest >> 5] |= 1 << (rarest & 31)
            rarest += min(step, 0x8000)
        return 0

    def classify(self, name: cython.p_const_uchar, length: cython.Py_ssize_t) -> cython.int:
        """The name's level, with INERT if `strict` keeps it. The rules look at how a name ends."""
        start: cython.Py_ssize_t = max(0, length - MAX_NAME)
        trigram: cython.uint = 0
        marked: cython.uint = self.trigrams[0]
        at: cython.Py_ssize_t
        for at in range(start, length):
            if name[at] > 127 or ord("a") <= name[at] | 32 <= ord("z"):
                trigram = (trigram << 5 | name[at] & 31) & 0x7FFF
                marked |= self.trigrams[trigram >> 5] >> (trigram & 31)
        if not marked & 1:
            return HARMLESS
        key: bytes = name[start:length]
        flags = self.known.get(key)
        return self.learn(key) if flags is None else flags

    def learn(self, name: bytes) -> cython.int:
        text = name.decode(errors="ignore")
        flags: cython.int = sensitivity(text)
        if normalize(text) in self.redacted or normalize(text.rpartition(".")[2]) in self.redacted:
            flags = LISTED
        elif flags == PERSONAL:
            flags = SECRET if self.hides_personal else HARMLESS
        if flags == HARMLESS and normalize(text) in self.inert:
            flags = INERT
        if len(self.known) >= MAX_KNOWN:
            self.known.clear()
        self.known[name] = flags
        return flags
