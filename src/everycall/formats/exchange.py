"""What the recorder keeps of a model request and its reply, in one meaning for every provider."""

import re
from _blake2 import blake2b
from collections.abc import Iterator
from typing import Any

import msgspec

from everycall.formats.parts import ToolCall, ToolResult

Json = dict[str, Any]
# What walking a document of the wrong shape raises.
WRONG_SHAPE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
OBJECTS = msgspec.json.Decoder(dict)
SURROGATE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


class Tokens(msgspec.Struct):
    """None is "not reported". Input includes the cached and cache-write tokens, and output the reasoning ones."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class Iteration(msgspec.Struct):
    """One pass of a model within a request. `model` is None for the one that answered."""

    model: str | None
    tokens: Tokens
    units: dict[str, float]


class Request(msgspec.Struct, kw_only=True):
    model: str | None = None
    streamed: bool = False
    instructions_hash: str | None = None
    tool_schema_version: str | None = None
    previous_response_id: str | None = None
    # The results sent since the model's last turn, oldest first. Some with ids may have been sent before.
    tool_results: list[ToolResult] = []
    problem: str | None = None  # why the body could not be parsed


class Reply(msgspec.Struct, kw_only=True):
    """A reply that is not `complete` has an `error`, or else was cut short or left by the program.

    Stopping at the token limit is complete. So is a whole body that has a `problem`.
    """

    document: Any = None  # the provider's unstreamed shape, as far as it came; None if there is only `body`
    body: bytes = b""  # with its content-encoding undone, where that worked
    complete: bool = False
    error: str | None = None  # the provider's, by status or in mid-stream
    problem: str | None = None  # why all or part of the body could not be parsed; it never quotes the body
    response_id: str | None = None
    response_model: str | None = None
    finish_reason: str | None = None  # in the provider's own word
    tokens: Tokens = msgspec.field(default_factory=Tokens)
    # What else is billed, by genai-prices' names: `output_image_tokens` (a part of the output), `web_searches`, ...
    units: dict[str, float] = {}
    iterations: list[Iteration] = []  # all of the usage, where parts of it are billed apart
    billed_usd: float | None = None
    service_tier: str | None = None  # `flex`, `priority`, `batch`, ...
    speed: str | None = None
    tool_calls: list[ToolCall] = []
    tool_results: list[ToolResult] = []  # of hosted tools


def decode(data: bytes | bytearray | msgspec.Raw, shape: Any = Any) -> Any:
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.DecodeError:
        # The providers' own clients accept half a surrogate pair, which msgspec refuses.
        mended = SURROGATE.sub(lambda found: b"\\ufffd" if found[1] else found[0], bytes(data))
        return msgspec.json.decode(mended, type=shape)


def decode_object(data: bytes) -> Any:
    """As `decode`, but quicker for each of a stream's many events."""
    try:
        return OBJECTS.decode(data)
    except msgspec.DecodeError:
        return decode(data, Json)


def since_last_reply(messages: list[msgspec.Raw]) -> Iterator[Json]:
    """The messages after the model's last one, oldest first. The history before them is never decoded."""
    latest: list[Json] = []
    for raw in reversed(messages):
        message = decode(raw)
        if message.get("role") in ("assistant", "model"):
            break
        latest.append(message)
    return reversed(latest)


def leading_instructions(messages: list[msgspec.Raw]) -> list[Any]:
    instructions = []
    for message in map(decode, messages):
        if message.get("role") not in ("system", "developer"):
            break
        instructions.append(message.get("content"))
    return instructions


def version_of(value: Any) -> str | None:
    """A short hash that ignores spacing and the order of keys."""
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=8).hexdigest() if value else None


def parsed_arguments(arguments: Any) -> Any:
    try:
        return msgspec.json.decode(arguments or "{}") if isinstance(arguments, str) else arguments
    except msgspec.DecodeError:
        return arguments


def total(*counts: int | None) -> int | None:
    reported = [count for count in counts if count is not None]
    return sum(reported) if reported else None
