"""A model request that the program reports itself."""

from __future__ import annotations

import time
from typing import Any

from everycall.content.labels import Unusable, text_of
from everycall.formats.endpoints import Endpoint
from everycall.formats.exchange import Reply, Request, Tokens
from everycall.recorder.core.state import current_session
from everycall.recorder.models.attempts import Attempt
from everycall.recorder.models.origins import origin_here

LARGEST_NUMBER = 2**40
LONGEST_SECONDS = 365 * 86_400


def model_request(model: object, request: object, response: object, provider: object, **numbers: Any) -> None:
    """A number that cannot be used is left out, and the rest is still recorded."""
    usable = {name: _number(name, value) for name, value in numbers.items()}
    duration = int((usable["seconds"] or 0) * 1e9)
    endpoint = Endpoint("reported", "unknown" if provider is None else text_of(provider), "chat", None, False, None)
    summary, origin = Request(model=text_of(model)), origin_here()
    reply = Reply(complete=True, tokens=Tokens(usable["input_tokens"], usable["output_tokens"]))
    reply.billed_usd = usable["cost_usd"]
    reply.document = None if response is None else _copy(response, origin.withholds_reply)
    attempt = Attempt(
        origin, endpoint, _copy(request, origin.withholds_request), None, time.time_ns() - duration, summary
    )
    attempt.source, attempt.reply = "reported", reply
    attempt.end_as_reported(duration, None, False)
    if bad := [name for name, value in numbers.items() if value is not None and usable[name] is None]:
        raise Unusable(f"{' and '.join(bad)} must be a number that is not negative, and whole for tokens")


def _copy(value: object, withheld: bool) -> object:
    """Made now, since the program may change the object before the writer comes to it."""
    capturer = current_session().capturer
    return b"null" if withheld or capturer is None else capturer.value(value)


def _number(name: str, value: Any) -> Any:
    try:
        number = float(value) if not isinstance(value, str | bytes) else -1
    except (TypeError, ValueError, OverflowError):
        return None
    if not 0 <= number < (LONGEST_SECONDS if name == "seconds" else LARGEST_NUMBER):
        return None
    return (int(number) if number.is_integer() else None) if name.endswith("tokens") else number
