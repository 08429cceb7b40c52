"""Gemini's generateContent and embeddings, on the Gemini API and on Vertex."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from everycall.formats import exchange, parts
from everycall.formats.deltas import append_text, joined, merge
from everycall.formats.exchange import Endpoint, Json, Reply, Request, Tokens, version_of
from everycall.formats.parts import Answers, Layout, Part, ToolCall, ToolResult, media_at, part_at

LAYOUT = Layout(
    routes={
        "POST /*:generateContent": ("chat", None),
        "POST /*:streamGenerateContent": ("chat", None),
        "POST /*:embedContent": ("embeddings", None),
        "POST /*:batchEmbedContents": ("embeddings", None),
        "POST /*:predict": ("embeddings", None),
    },
    instructions=("systemInstruction", "system_instruction"),
    history=("contents",),
    tools=("tools",),
    settings=("generationConfig", "generation_config"),
    call_path=("candidates", "content", "parts"),
    call_keys=("functionCall",),
    streamed_text=("text", "data", "code"),
    streamed_calls=("functionCall",),
)
ANSWER_KEYS = ("candidates", "promptFeedback", "usageMetadata", "embedding", "embeddings", "predictions")
TEXT_KEYS = {"text", "thought", "thoughtSignature"}
DETAILS = {
    "promptTokensDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}
MODALITIES = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,6})\]|\[['"](.*?)['"]\]""")


class Body(msgspec.Struct):
    """Google reads either spelling of a field, and a single content without its list."""

    contents: list[msgspec.Raw] | Json = []
    tools: Any = None
    instructions: Any = msgspec.field(default=None, name="systemInstruction")
    system_instruction: Any = None


def locate(endpoint: Endpoint, path: list[str]) -> bool:
    """For any of Google's `model:verb`."""
    endpoint.model, endpoint.streamed = endpoint.id, path[-1].startswith(":stream")
    if "publishers" in path:
        endpoint.provider = endpoint.provider or "vertex"
    # Any model server may have a `predict`.
    return path[-1] != ":predict" or ("embed" in endpoint.id and "publishers" in path)


def read_request(body: bytes) -> Request:
    request = exchange.decode(body, Body)
    latest = exchange.since_last_reply(request.contents) if type(request.contents) is list else [request.contents]
    blocks = [block for content in latest if type(content.get("parts")) is list for block in content["parts"]]
    return Request(
        instructions_hash=version_of(request.instructions or request.system_instruction),
        tool_schema_version=version_of(request.tools),
        tool_results=parts.tools_in(ToolResult, blocks, read_block),
    )


def assemble(events: list[Json]) -> tuple[Json, bool]:
    document: Json = {}
    candidates: dict[int, Json] = {}
    for event in events:
        for piece in event.pop("candidates", ()):
            candidate = candidates.setdefault(piece.get("index", 0), {"content": {"parts": []}})
            for part in piece.get("content", {}).pop("parts", ()):
                _add_part(candidate["content"]["parts"], part)
            merge(candidate, piece, ("citations", "citationSources"))
        merge(document, event)
    if not candidates:
        return document, "blockReason" in document.get("promptFeedback", ())
    document["candidates"] = joined([candidates[index] for index in sorted(candidates)])
    return document, all(candidate.get("finishReason") for candidate in candidates.values())


def _add_part(blocks: list[Json], block: Json) -> None:
    last = blocks[-1] if blocks else {}
    if "text" in block and "text" in last and block.keys() <= TEXT_KEYS and "thoughtSignature" not in last:
        if bool(block.get("thought")) == bool(last.get("thought")):
            merge(last, block, ("text",))
            return
    elif (piece := block.get("functionCall")) is not None:
        # Vertex can stream a call's arguments, in parts after the one that names it.
        is_continued = "functionCall" in last and not piece.get("name")
        call = last["functionCall"] if is_continued else piece
        piece.pop("willContinue", None)
        for argument in piece.pop("partialArgs", ()):
            _add_argument(call.setdefault("args", {}), argument)
        if is_continued:
            return
    if block != {"text": ""} or not blocks:
        blocks.append(block)


def _add_argument(arguments: Json, argument: Json) -> None:
    steps = [int(index) if index else key or quoted for key, index, quoted in PATH_STEP.findall(argument["jsonPath"])]
    holder: Any = arguments
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if type(holder) is list and step == len(holder):
            holder.append(None)
        old = holder[step] if type(holder) is list else holder.get(step)
        if following is not None:
            holder[step] = old if old is not None else [] if type(following) is int else {}
            holder = holder[step]
        elif "stringValue" in argument:
            text = {"text": old}
            append_text(text, "text", argument["stringValue"])
            holder[step] = text["text"]
        else:
            holder[step] = argument.get("numberValue", argument.get("boolValue", old))


def summarise(document: Json) -> Reply:
    if not any(key in document for key in ANSWER_KEYS):
        raise ValueError("no answer")
    candidates = document.get("candidates") or [{}]
    blocks = [block for candidate in candidates for block in candidate.get("content", {}).get("parts", ())]
    usage = document.get("usageMetadata") or {}
    tier = usage.get("serviceTier") or (usage.get("trafficType") or "").removeprefix("ON_DEMAND_")
    return Reply(
        response_id=document.get("responseId"),
        response_model=document.get("modelVersion"),
        finish_reason=candidates[0].get("finishReason") or document.get("promptFeedback", {}).get("blockReason"),
        tokens=_tokens(document, usage),
        units=_units(document, usage),
        service_tier=tier.lower(),
        tool_calls=parts.tools_in(ToolCall, blocks, read_block),
        tool_results=parts.tools_in(ToolResult, blocks, read_block),
    )


def find_answers(document: Json) -> Answers:
    return parts.choices(document, "candidates", ("content",), ("finishReason",))


def read_block(block: Json) -> Iterator[Part]:
    if block.get("thought"):
        yield part_at("thinking", block, "text")
    for key, inner in block.items():
        if type(inner) is not dict or not inner:
            continue
        tool_id, tool_type = inner.get("id"), (inner.get("toolType") or inner.get("tool_type") or "").lower()
        match key:
            case "functionCall" | "function_call":
                yield part_at("call", block, key, "args", tool=ToolCall(tool_id, inner["name"], inner.get("args", {})))
            case "toolCall" | "tool_call":
                call = ToolCall(tool_id, inner.get("toolName") or tool_type, inner.get("args", {}), hosted=True)
                yield part_at("call", block, key, "args", tool=call)
            case "executableCode" | "executable_code":
                yield part_at("call", block, key, tool=ToolCall(tool_id, "code_execution", inner, hosted=True))
            case "functionResponse" | "function_response":
                response = inner.get("response")
                result = ToolResult(tool_id, response, "error" in (response or ()), inner.get("name"))
                yield part_at("result", block, key, "response", tool=result)
                if inner.get("parts"):
                    yield part_at("other", block, key, "parts")
            case "toolResponse" | "tool_response":
                result = ToolResult(tool_id, inner.get("response"), name=tool_type or None)
                yield part_at("result", block, key, "response", tool=result)
            case "codeExecutionResult" | "code_execution_result":
                result = ToolResult(tool_id, inner, inner.get("outcome") != "OUTCOME_OK", "code_execution")
                yield part_at("result", block, key, tool=result)
            case "inlineData" | "inline_data" | "fileData" | "file_data":
                place = next((name for name in ("fileUri", "file_uri") if name in inner), "data")
                yield from media_at(inner.get("mimeType") or inner.get("mime_type"), block, key, place)


def _units(document: Json, usage: Json) -> dict[str, float]:
    units: dict[str, float] = {}
    for key, unit in DETAILS.items():
        for detail in usage.get(key) or ():
            if (modality := MODALITIES.get(detail.get("modality"))) and (count := detail.get("tokenCount")):
                units[unit.format(modality)] = units.get(unit.format(modality), 0) + count
    groundings = [candidate.get("groundingMetadata") or {} for candidate in document.get("candidates") or ()]
    if queries := {query for each in groundings for query in each.get("webSearchQueries") or () if query}:
        # Before Gemini 3, a grounded prompt is billed once, however many searches it took.
        units["web_searches"] = 1 if re.search(r"gemini-[12]\b", document.get("modelVersion") or "") else len(queries)
    return units


def _tokens(document: Json, usage: Json) -> Tokens:
    embedded = [
        prediction["embeddings"]["statistics"]["token_count"]
        for prediction in document.get("predictions", ())
        if "embeddings" in prediction
    ]
    return Tokens(
        input_tokens=exchange.total(usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount"), *embedded),
        output_tokens=exchange.total(usage.get("candidatesTokenCount"), usage.get("thoughtsTokenCount")),
        cached_input_tokens=usage.get("cachedContentTokenCount"),
        reasoning_tokens=usage.get("thoughtsTokenCount"),
    )
