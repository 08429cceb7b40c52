"""A traced function with small arguments and a small result, under each tool: its cost, start-up, and a burst.

Every figure is of whole processes, exit included, and the tools take turns.
"""

from figures import against
from harness import MIB, least_cpu, measure, one_row, peer_python, project, stored_bytes, take_turns
from sink import Sink

# Batches in a process. The slower tools get fewer, and a batch fits every tool's queue, so none is lost.
BATCHES = {"plain": 20, "everycall": 20, "OpenTelemetry": 10, "Logfire": 2, "Langfuse": 2, "Braintrust": 2}
BATCH = 2_000
TOOLS = [tool for tool in BATCHES if tool != "plain"]
BURST = 50_000
RECORDED = "SELECT count(*) FROM runs WHERE entrypoint = 'app.checkout' AND input['order'] LIKE 'order-%'"


def command(tool, sink, batches, calls):
    return [peer_python(), "app.py", tool, sink.url, batches, calls]


def added():
    """What a process of many runs costs over a process of one."""
    sinks, rounds = {tool: Sink() for tool in BATCHES}, 2
    commands = {
        (tool, size): command(tool, sinks[tool], *counts)
        for tool, batches in BATCHES.items()
        for size, counts in (("one", (1, 1)), ("many", (batches, BATCH)))
    }
    with project("runs", "tools") as folder:
        usages = take_turns(commands, folder, rounds)
        assert one_row(folder, RECORDED) == [(rounds + 1) * (BATCHES["everycall"] * BATCH + 1)]
    for tool in TOOLS[1:]:
        assert len(sinks[tool].orders) == BATCHES[tool] * BATCH, f"{tool} exported {len(sinks[tool].orders)} calls"
    each = {
        tool: (least_cpu(usages[tool, "many"]) - least_cpu(usages[tool, "one"])) / (batches * BATCH - 1) * 1e6
        for tool, batches in BATCHES.items()
    }
    costs = {tool: each[tool] - each["plain"] for tool in TOOLS}
    yield against("added per run, root values included", costs, "µs", share=0.5)


def start():
    sink = Sink()
    with project("runs", "tools") as folder:
        usages = take_turns({tool: command(tool, sink, 1, 1) for tool in BATCHES}, folder, 5)
    waits = {tool: min(float(usage.output) for usage in usages[tool]) * 1e3 for tool in TOOLS}
    yield against("import and start", waits, "ms", share=0.5)
    whole = {tool: (least_cpu(usages[tool]) - least_cpu(usages["plain"])) * 1e3 for tool in TOOLS}
    yield against("import, start, one run and exit: CPU", whole, "ms", share=0.5)
    memory = {tool: usages[tool][-1].mebibytes - usages["plain"][-1].mebibytes for tool in TOOLS}
    yield against("import, start, one run and exit: memory", memory, "MiB")


def burst():
    """A call counts as kept if its argument reached the store or the sink, by the end of a last flush."""
    sinks = {tool: Sink() for tool in BATCHES}
    with project("runs", "tools") as folder:
        usages = {tool: measure(command(tool, sink, 1, BURST), folder) for tool, sink in sinks.items()}
        sizes = {tool: sinks[tool].exported / MIB for tool in TOOLS} | {"everycall": stored_bytes(folder) / MIB}
        kept = {tool: len(sinks[tool].orders) for tool in TOOLS} | {"everycall": one_row(folder, RECORDED)[0]}
    row, plain = f"burst of {BURST:,} calls", usages["plain"]
    yield against(f"{row}: lost", {tool: BURST - count for tool, count in kept.items()}, "calls", at_most=0)
    yield against(f"{row}: CPU", {tool: usages[tool].cpu - plain.cpu for tool in TOOLS}, "s")
    yield against(f"{row}: memory", {tool: usages[tool].mebibytes - plain.mebibytes for tool in TOOLS}, "MiB")
    yield against(f"{row}: stored or sent", sizes, "MiB")
