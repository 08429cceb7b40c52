"""Record BAML functions called through baml-py, by watching the client that `baml-cli generate` writes.

BAML makes its requests from Rust, where no Python HTTP client sees them. So each call gets one more collector,
which is read when the call ends.
"""

from __future__ import annotations

from everycall.integrations.frameworks.baml import calls
from everycall.recorder.monitor.watch import watch

RUNTIME, MANAGER = "/baml_client/runtime.py", "DoNotUseDirectlyCallManager"
STREAMS = "/baml_py/stream.py"


def install() -> None:
    watch(RUNTIME, f"{MANAGER}.__resolve", returned=calls.options_resolved)
    for method in ("create_sync_stream", "create_async_stream"):
        watch(RUNTIME, f"{MANAGER}.{method}", raised=calls.stream_refused)
    for stream in ("BamlSyncStream", "BamlStream"):
        watch(STREAMS, f"{stream}.__init__", started=calls.stream_made)
        watch(STREAMS, f"{stream}.__drive_to_completion_in_bg", started=calls.stream_started)
        watch(STREAMS, f"{stream}.__drive_to_completion", returned=calls.stream_read, raised=calls.stream_read)
        watch(
            STREAMS,
            f"{stream}.get_final_response",
            started=calls.result_asked_for,
            returned=calls.result_given,
            raised=calls.result_refused,
        )
