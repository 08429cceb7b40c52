# cython: boundscheck=False, wraparound=False
"""What the settings and the built-in rules say about each field name, remembered for the names seen lately."""

from __future__ import annotations

import cython
from cython.cimports.everycall.recorder.redaction.fields import HARMLESS, INERT, PERSONAL, SECRET, SECRET_LINE

from everycall.recorder.redaction.names import normalize, sensitivity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.settings import Settings

MAX_KNOWN = 4096
MAX_NAME = cython.declare(cython.Py_ssize_t, 96)


@cython.cclass
class Fields:
    def __init__(self, settings: Settings) -> None:
        self.known = {}
        self.redacted = frozenset(map(normalize, settings.redact_fields))
        self.inert = frozenset(map(normalize, settings.inert_fields))
        self.hides_personal = settings.redact != "secrets"

    def classify(self, name: cython.p_const_uchar, length: cython.Py_ssize_t) -> cython.int:
        """The name's level, with INERT if `strict` keeps it. The rules look at how a name ends."""
        key: bytes = name[max(0, length - MAX_NAME) : length]
        flags = self.known.get(key)
        return self.learn(key) if flags is None else flags

    def learn(self, name: bytes) -> cython.int:
        text = name.decode(errors="ignore")
        flags: cython.int = sensitivity(text)
        if normalize(text) in self.redacted or normalize(text.rpartition(".")[2]) in self.redacted:
            flags = SECRET_LINE
        elif flags == PERSONAL:
            flags = SECRET if self.hides_personal else HARMLESS
        if flags == HARMLESS and normalize(text) in self.inert:
            flags = INERT
        if len(self.known) >= MAX_KNOWN:
            self.known.clear()
        self.known[name] = flags
        return flags
