"""OpenAI's Assistants API. A run is one request, whose tool calls, tokens and messages come in different replies.

A reply's document is the run, with the `messages` and `steps` that came with it.
"""

from collections.abc import Iterable, Iterator

from everycall.formats import exchange, openai_chat, parts
from everycall.formats.deltas import joined, merge
from everycall.formats.exchange import Endpoint, Fields, Json, Reply, Request, version_of
from everycall.formats.parts import Answers, Layout, Part, ToolCall, ToolResult, part_at

LAYOUT = Layout(
    routes={
        "POST /threads": ("chat", b'"messages" "role"'),
        "POST /threads/*/messages": ("chat", b'"role"'),
        "POST /threads/runs": ("chat", b'"assistant_id"'),
        "POST /threads/*/runs": ("chat", b'"assistant_id"'),
        "POST /threads/*/runs/*/submit_tool_outputs": ("chat", None),
        "GET /threads/*/runs/*": ("chat", None),
        "GET /threads/*/messages": ("chat", None),
    },
    stateful=True,
    instructions=("additional_instructions",),
    latest=("thread.messages", "additional_messages", "tool_outputs"),
    call_path=("required_action", "submit_tool_outputs"),
    streamed_text=("value", "arguments", "input"),
)
CALLS = ("required_action", "submit_tool_outputs", "tool_calls")


def locate(endpoint: Endpoint, path: list[str]) -> bool:
    """Mail, forums and LangGraph's server have threads too."""
    if path[-1] == "threads":
        endpoint.needed_key = b'"messages" "role"'  # an empty one says nothing to a model
    return (
        bool(endpoint.provider)
        or any(segment.startswith("thread_") for segment in path)
        or (path[-3:] == ["v1", "threads", "runs"])
    )


def read_request(body: bytes) -> Request:
    fields = Fields(body)
    return Request(
        model=fields["model"],
        streamed=bool(fields["stream"]),
        instructions_hash=version_of(fields["instructions"]),
        tool_schema_version=version_of(fields["tools"]),
        tool_results=parts.tools_in(ToolResult, fields["tool_outputs"] or (), read_block),
    )


def assemble(events: list[Json]) -> tuple[Json, bool]:
    run: Json = {"object": "thread.run", "status": None}
    messages: dict[str, Json] = {}
    steps: dict[str, Json] = {}
    for event in events:
        kind = event["object"]
        if kind == "thread.run":
            run = event
        elif kind == "thread.run.step":
            steps[event["id"]] = event
        elif kind == "thread.message":
            messages[event["id"]] = event
        elif kind == "thread.message.delta":
            content = messages[event["id"]]["content"]
            for piece in event["delta"].get("content") or ():
                if (index := piece.pop("index")) == len(content):
                    content.append({})
                merge(content[index], piece, ("value", "annotations"))
    status = None if run["status"] in exchange.UNDER_WAY else run["status"]
    run |= {"status": status, "messages": joined(list(messages.values())), "steps": list(steps.values())}
    return run, status is not None


def summarise(document: Json) -> Reply:
    if document["object"] in ("thread", "thread.message"):  # stored, for a later run to read
        return Reply(is_a_request=False)
    status = document["status"]
    reply = openai_chat.summarise(document | {"choices": []})
    reply.finish_reason = (document.get("incomplete_details") or {}).get("reason") or status
    reply.tool_calls = parts.tools_in(ToolCall, [document], read_block)
    reply.tool_results = parts.tools_in(ToolResult, [document], read_block)
    if status in ("failed", "expired"):
        reply.error = str((document.get("last_error") or {}).get("message") or status)
    exchange.of_job(reply, status)
    if status == "requires_action":  # its tokens come when it ends
        reply.is_a_request, reply.keys = False, [f"{reply.job} {call.id}" for call in reply.tool_calls[:1]]
    reply.keys += [each["id"] for each in document.get("messages", ()) if each.get("status") != "in_progress"]
    return reply


def read_fetched(endpoint: Endpoint, documents: Iterable[Json], is_stream: bool) -> Iterator[Reply]:
    for document in documents:
        if document["object"] != "list":
            yield exchange.with_document(summarise(document), document)
        for message in document.get("data", ()):
            if message.get("run_id") and message.get("status") != "in_progress":
                run = {"object": "thread.run", "id": message["run_id"], "messages": [message]}
                yield Reply(document=run, keys=[message["id"]], is_a_request=False)


def find_answers(document: Json) -> Answers:
    return [((), document.get("status"))] if any(read_block(document)) else []


def read_block(block: Json) -> Iterator[Part]:
    if "tool_call_id" in block and "output" in block:
        yield part_at("result", block, "output", tool=ToolResult(block["tool_call_id"], block["output"]))
    if block.get("object") != "thread.run":
        return
    for index, step in enumerate(block.get("steps", ())):
        for place, call in enumerate(step["step_details"].get("tool_calls") or ()):
            if (kind := call["type"]) != "function":
                path, used = ("steps", index, "step_details", "tool_calls", place, kind), call.get(kind) or {}
                yield part_at("call", block, *path, "input", tool=ToolCall(call["id"], kind, used.get("input"), True))
                key = "outputs" if "outputs" in used else "results"
                yield part_at("result", block, *path, key, tool=ToolResult(call["id"], used.get(key)))
    for index, message in enumerate(block.get("messages", ())):
        for place, content in enumerate(message["content"]):
            inner = ("text", "value") if content["type"] == "text" else ()
            yield part_at("text" if inner else "other", block, "messages", index, "content", place, *inner)
    if block.get("required_action"):
        for index, call in enumerate(openai_chat.tool_calls(block[CALLS[0]][CALLS[1]])):
            yield part_at("call", block, *CALLS, index, "function", "arguments", tool=call)
