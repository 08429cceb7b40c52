"""What recording model requests costs: CPU beside other tools, disk for a conversation, and memory in an outage.

Each tool runs in a process of its own. They take turns at short batches, each ending in a flush, and a case's figure
is the median of what its batches cost over the unrecorded batch of the same round.
"""

from contextlib import ExitStack

from figures import Figure, against
from harness import Worker, measure, one_row, paired_batches, peer_python, project, stored_bytes
from sink import Sink

PEERS = ("Braintrust", "OpenInference", "Langfuse", "Logfire")
TOOLS = ("plain", "everycall", *PEERS)
# Messages, whether streamed, and requests in a batch.
CASES = {
    "one message": (1, False, 60),
    "one message, streamed": (1, True, 20),
    "200 messages": (200, False, 20),
    "200 messages, streamed": (200, True, 12),
}
ROUNDS = 15
OUTAGE_REQUESTS = 100_000


def command(sink, *arguments):
    return [peer_python(), "app.py", sink.url, *arguments]


def added():
    sinks, figures = {tool: Sink() for tool in TOOLS}, []
    with project("model_requests", "tools") as folder:
        with ExitStack() as stack:
            workers = {tool: Worker(stack, command(sink, "batches", tool), folder) for tool, sink in sinks.items()}
            for case, (messages, streamed, requests) in CASES.items():
                _, seconds = paired_batches(workers, ROUNDS, messages, int(streamed), requests)
                costs = {tool: each / requests * 1e6 for tool, each in seconds.items()}
                figures.append(against(f"added per model request: {case}", costs, "µs", share=0.5))
        [kept] = one_row(folder, "SELECT count(*) FROM model_requests WHERE response_state = 'available'")
    sent = ROUNDS * sum(requests for _, _, requests in CASES.values())
    assert kept == sent, f"everycall kept {kept} of {sent} requests"
    for tool in PEERS:
        assert sinks[tool].exported > 20 * sent, f"{tool} exported too little to be working"
    return figures


def conversation():
    """The other tools' bytes are those that they export."""
    sinks = {tool: Sink() for tool in TOOLS[1:]}
    with project("model_requests", "tools") as folder:
        [sent] = {int(measure(command(sink, "conversation", tool), folder).output) for tool, sink in sinks.items()}
        sizes = {tool: sink.exported for tool, sink in sinks.items()} | {"everycall": stored_bytes(folder)}
        assert one_row(folder, "SELECT count(*) FROM model_requests WHERE request_state = 'available'") == [64]
    smaller = {tool: sent / size for tool, size in sizes.items()}
    yield against(f"64-turn conversation on disk, of {sent:,} bytes sent", smaller, "times smaller", at_least=40)


def outage():
    sink = Sink()
    with project("model_requests", "tools") as folder:
        plain = measure(command(sink, "outage", "plain", 1000), folder)
        ours = measure(command(sink, "outage", "everycall", OUTAGE_REQUESTS), folder)
        [counted] = one_row(folder, "SELECT sum(provider_errors) FROM llm_usage")
    row = f"outage of {OUTAGE_REQUESTS:,} model requests"
    yield Figure(f"{row}: recorder memory", ours.mebibytes - plain.mebibytes, "MiB", at_most=64)
    yield Figure(f"{row}: not counted", abs(OUTAGE_REQUESTS - counted), "failures", at_most=0)
