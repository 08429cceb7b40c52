"""Turn what a BAML collector holds into attempts. The request's headers, which hold the API key, are never read."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from everycall.integrations.http.observing import record_finished
from everycall.integrations.http.unobserved import notice

if TYPE_CHECKING:
    from everycall.recorder.agents.origins import Origin

MILLISECOND = 1_000_000
# When no reply came, BAML makes one up, with status 500 and this text.
NO_REPLY = b"No response. Error:"


def record_attempts(baml_py: Any, collector: Any, origin: Origin, cancelled: bool) -> None:
    attempts = [call for log in collector.logs for call in log.calls if call.http_request is not None]
    # They come unordered, with times in whole milliseconds and ids that grow with time.
    attempts.sort(key=lambda call: (call.timing.start_time_utc_ms, call.http_request.id))
    user_agent = f"baml-py/{baml_py.baml_py.get_version()}"
    for position, call in enumerate(attempts):
        request, timing = call.http_request, call.timing
        started_at = timing.start_time_utc_ms * MILLISECOND + position * 1000
        under_way = timing.duration_ms is None
        duration = time.time_ns() - started_at if under_way else timing.duration_ms * MILLISECOND
        status, headers, reply = _reply_to(call)
        body = bytes(request.body.raw())
        options = {
            "headers": headers,
            "user_agent": user_agent,
            "left": under_way or (cancelled and call is attempts[-1]),
        }
        if not record_finished(origin, request.url, body, status, reply, started_at, duration, **options):
            notice(f"BAML's {call.provider} client")


def _reply_to(call: Any) -> tuple[int | None, dict[str, str], bytes]:
    if events := hasattr(call, "sse_responses") and call.sse_responses():
        return 200, {}, "".join("data: " + event.text.replace("\n", "\ndata: ") + "\n\n" for event in events).encode()
    if (response := call.http_response) is None or (body := bytes(response.body.raw())).startswith(NO_REPLY):
        return None, {}, b""
    return response.status, response.headers, body
