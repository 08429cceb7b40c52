"""Make the short texts that go in ordinary columns, such as tags and names, fit to store."""

from __future__ import annotations

import sys
from _blake2 import blake2b

from everycall.errors import EverycallError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.content.encode.encoder import Encoder

LONGEST = 1024
# These tell of one person or exchange, so `strict` withholds them. Other tags and names describe the program.
CONTENT_TAGS = ("subject", "request_id", "conversation_id", "chunk_ids")


class Unusable(EverycallError):
    """What the program passed cannot be recorded. The message never quotes it."""


def text_of(value: object) -> str:
    if type(value) is str:
        return value
    enum = sys.modules.get("enum")
    if enum is not None and isinstance(value, enum.Enum):
        value = value.value if isinstance(value.value, str) else value.name
    try:
        return str.__str__(str(value))
    except Exception as error:
        raise Unusable(f"str() of a {type(value).__name__} raised {type(error).__name__}; pass a string") from None


def pseudonym(text: str) -> str:
    """What is stored for a tag that may not be, so that its runs can still be grouped and erased."""
    return f"[redacted:{blake2b(text.encode(errors='backslashreplace'), digest_size=8).hexdigest()}]"


def filtered_tag(encoder: Encoder, name: str, text: str) -> str:
    kept = len(text) <= LONGEST and encoder.scrub(text, name, name not in CONTENT_TAGS) == text
    return text if kept else pseudonym(text)


def filtered_name(encoder: Encoder, text: str | None) -> str | None:
    return text and filtered_tag(encoder, "", text)


def filtered_label(encoder: Encoder, name: str, text: str) -> str:
    text = encoder.scrub(text, name)
    return text if len(text) <= LONGEST else f"{text[:LONGEST]}[truncated]"
