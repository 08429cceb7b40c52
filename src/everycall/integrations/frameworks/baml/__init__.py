"""Record BAML functions called through baml-py, by watching the client that `baml-cli generate` writes.

BAML makes its requests from Rust, where no Python HTTP client sees them. So each call gets one more collector,
which is read when the call ends. The rest of this package is loaded with the first BAML call.
"""

from __future__ import annotations

import sys

from everycall.recorder.monitor.watch import watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from everycall.recorder.monitor.watch import Hook

CALLS = f"{__name__}.calls"
RUNTIME, MANAGER = "/baml_client/runtime.py", "DoNotUseDirectlyCallManager"
STREAMS = "/baml_py/stream.py"


def install() -> None:
    watch(RUNTIME, f"{MANAGER}.__resolve", returned=_hook("options_resolved"))
    for method in ("create_sync_stream", "create_async_stream"):
        watch(RUNTIME, f"{MANAGER}.{method}", raised=_hook("stream_refused"))
    for stream in ("BamlSyncStream", "BamlStream"):
        watch(STREAMS, f"{stream}.__init__", started=_hook("stream_made"))
        watch(STREAMS, f"{stream}.__drive_to_completion_in_bg", started=_hook("stream_started"))
        watch(STREAMS, f"{stream}.__drive_to_completion", returned=_hook("stream_read"), raised=_hook("stream_read"))
        watch(
            STREAMS,
            f"{stream}.get_final_response",
            started=_hook("result_asked_for"),
            returned=_hook("result_given"),
            raised=_hook("result_refused"),
        )


def _hook(name: str) -> Hook:
    def hook(frame: object, value: object) -> None:
        __import__(CALLS)
        getattr(sys.modules[CALLS], name)(frame, value)

    return hook
