"""Gemini's Interactions API."""

from collections.abc import Iterator

from everycall.formats import exchange, parts
from everycall.formats.deltas import append_text, joined, merge
from everycall.formats.exchange import Endpoint, Fields, Json, Reply, Request, Tokens, version_of
from everycall.formats.parts import Answers, Layout, Part, ToolCall, ToolResult, media_at, part_at

LAYOUT = Layout(
    routes={
        "POST /interactions": ("chat", b'"agent" "input"'),
        "POST /interactions/*/cancel": ("chat", None),
        "GET /interactions/*": ("chat", None),
    },
    roles={"user_input": "user", "model_output": "assistant", "system_input": "system"},
    call_path=("steps", "step", "interaction"),
    streamed_text=("text", "arguments", "data"),
    streamed_calls=("arguments",),
)
MEDIA = ("image", "audio", "video", "document")
DETAILS = {
    "input_tokens_by_modality": "input_{}_tokens",
    "cached_tokens_by_modality": "cache_{}_read_tokens",
    "output_tokens_by_modality": "output_{}_tokens",
}


def locate(endpoint: Endpoint, path: list[str]) -> bool:
    """Other services have interactions too."""
    is_googles = endpoint.provider or any(segment.startswith("v1") for segment in path)
    endpoint.provider, endpoint.fetches = endpoint.provider or "gemini", bool(endpoint.id)
    return bool(is_googles)


def read_request(body: bytes) -> Request:
    fields = Fields(body)
    steps, previous = fields["input"], fields["previous_interaction_id"]
    steps = steps if type(steps) is list else [steps] if type(steps) is dict else []
    return Request(
        model=fields["model"] or fields["agent"],
        streamed=bool(fields["stream"]),
        instructions_hash=version_of(fields["system_instruction"]),
        tool_schema_version=version_of(fields["tools"]),
        previous_response_id=previous if type(previous) is str else None,
        tool_results=parts.tools_in(ToolResult, steps, read_block),
    )


def assemble(events: list[Json]) -> tuple[Json, bool]:
    document: Json = {"status": None}
    steps: dict[int, Json] = {}
    for event in events:
        kind = event["event_type"]
        if kind == "step.start":
            steps[event["index"]] = event["step"]
        elif kind == "step.delta":  # A resumed stream may begin in the middle of a step.
            _add(steps.setdefault(event["index"], {"type": "model_output"}), event["delta"])
        elif kind.startswith("interaction."):
            merge(document, event.get("interaction") or {key: event.get(key) for key in ("status", "usage")})
    finished = joined(list(steps.values()))
    for step in finished:
        if "partial_arguments" in step:
            step["arguments"] = exchange.parsed_arguments(step.pop("partial_arguments"))
    status = None if document["status"] in exchange.UNDER_WAY else document["status"]
    return document | {"status": status, "steps": document.get("steps") or finished}, status is not None


def _add(step: Json, delta: Json) -> None:
    kind = delta["type"]
    if kind == "text" or kind in MEDIA:
        merge(step, {"content": [delta]}, ("content",))
    elif kind == "thought_summary":
        merge(step, {"summary": [delta["content"]]}, ("summary",))
    elif kind == "arguments_delta":
        append_text(step, "partial_arguments", delta.get("arguments") or "")
    else:
        merge(step["content"][-1] if "annotations" in delta and step.get("content") else step, delta | {"type": None})


def summarise(document: Json) -> Reply:
    status, steps, usage = document["status"], document.get("steps") or (), document.get("usage") or {}
    model, thoughts = document.get("model") or document.get("agent"), usage.get("total_thought_tokens")
    units = {
        unit.format(detail["modality"]): detail.get("tokens")
        for key, unit in DETAILS.items()
        for detail in usage.get(key) or ()
        if detail.get("modality") in MEDIA[:3]
    }
    searches = sum(each["count"] for each in usage.get("grounding_tool_count") or () if each["type"] == "google_search")
    # What is fetched may begin with the input, whose calls and results are those of earlier requests.
    inputs = [index for index, step in enumerate(steps) if step["type"] in ("user_input", "function_result")]
    answer = steps[inputs[-1] + 1 :] if inputs else steps
    reply = Reply(
        response_id=document.get("id"),
        response_model=model,
        finish_reason=status,
        tokens=Tokens(
            exchange.total(usage.get("total_input_tokens"), usage.get("total_tool_use_tokens")),
            exchange.total(usage.get("total_output_tokens"), thoughts),
            usage.get("total_cached_tokens"),
            reasoning_tokens=thoughts,
        ),
        # Before Gemini 3, a grounded prompt is billed once, however many searches it took.
        units=exchange.units(**units, web_searches=min(searches, 1) if "gemini-2" in str(model) else searches),
        service_tier=document.get("service_tier"),
        tool_calls=parts.tools_in(ToolCall, answer, read_block),
        tool_results=parts.tools_in(ToolResult, answer, read_block),
    )
    if status == "failed":
        reply.error = str((document.get("errors") or [{}])[0].get("message") or status)
    is_googles = status in exchange.UNDER_WAY or "model" in document or "total_input_tokens" in usage
    return exchange.of_job(reply, status) if is_googles else reply


def find_answers(document: Json) -> Answers:
    return [(("steps",), document["status"])] if document.get("steps") and "thread_id" not in document else []


def read_block(step: Json) -> Iterator[Part]:
    kind = step["type"]
    # OpenAI's calls have the same types, with a `call_id` or a `status`, and their arguments as text.
    has_arguments = type(step.get("arguments")) is dict or step.keys() <= {"type", "id", "name", "signature"}
    if kind.endswith("_call") and has_arguments and "call_id" not in step and "status" not in step:
        name = step.get("name") or kind.removesuffix("_call")
        call = ToolCall(step["id"], name, step.get("arguments", {}), hosted=kind != "function_call")
        yield part_at("call", step, "arguments", tool=call)
    elif kind.endswith("_result"):
        result = ToolResult(step["call_id"], step.get("result"), bool(step.get("is_error")), step.get("name"))
        yield part_at("result", step, "result", tool=result)
    elif kind == "thought":
        places = [("summary", index, "text") for index in range(len(step.get("summary") or ()))]
        yield from [part_at("thinking", step, *place) for place in places] or [part_at("thinking", step)]
    elif kind in MEDIA and ("data" in step or "uri" in step):
        yield from media_at(step.get("mime_type", kind), step, "uri" if step.get("uri") else "data")
