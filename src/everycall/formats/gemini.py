"""Gemini's generateContent and embeddings, on the Gemini API and on Vertex."""

import re
from typing import Any

import msgspec

from everycall.formats import exchange
from everycall.formats.exchange import Json, Reply, Request, Tokens, ToolCall, ToolResult, version_of
from everycall.formats.merging import append_text, joined, merge

ANSWER_KEYS = ("candidates", "promptFeedback", "usageMetadata", "embedding", "embeddings", "predictions")
TEXT_KEYS = {"text", "thought", "thoughtSignature"}
PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,6})\]|\[['"](.*?)['"]\]""")


class Body(msgspec.Struct):
    """Google reads either spelling of a field, and a single content without its list."""

    contents: list[msgspec.Raw] | Json = []
    tools: Any = None
    instructions: Any = msgspec.field(default=None, name="systemInstruction")
    system_instruction: Any = None


def read_request(body: bytes) -> Request:
    request = exchange.decode(body, Body)
    latest = exchange.since_last_reply(request.contents) if type(request.contents) is list else [request.contents]
    parts = [part for content in latest if type(content.get("parts")) is list for part in content["parts"]]
    responses = filter(None, (part.get("functionResponse") or part.get("function_response") for part in parts))
    return Request(
        instructions_hash=version_of(request.instructions or request.system_instruction),
        tool_schema_version=version_of(request.tools),
        tool_results=[
            ToolResult(sent.get("id"), sent.get("response"), "error" in (sent.get("response") or ()), sent.get("name"))
            for sent in responses
        ],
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


def _add_part(parts: list[Json], part: Json) -> None:
    last = parts[-1] if parts else {}
    if "text" in part and "text" in last and part.keys() <= TEXT_KEYS and "thoughtSignature" not in last:
        if bool(part.get("thought")) == bool(last.get("thought")):
            merge(last, part, ("text",))
            return
    elif (piece := part.get("functionCall")) is not None:
        # Vertex can stream a call's arguments, in parts after the one that names it.
        is_continued = "functionCall" in last and not piece.get("name")
        call = last["functionCall"] if is_continued else piece
        piece.pop("willContinue", None)
        for argument in piece.pop("partialArgs", ()):
            _add_argument(call.setdefault("args", {}), argument)
        if is_continued:
            return
    if part != {"text": ""} or not parts:
        parts.append(part)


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
    reply = Reply(
        response_id=document.get("responseId"),
        response_model=document.get("modelVersion"),
        finish_reason=candidates[0].get("finishReason") or document.get("promptFeedback", {}).get("blockReason"),
        tokens=_tokens(document),
    )
    for candidate in candidates:
        for part in candidate.get("content", {}).get("parts", ()):
            _note_tool(reply, part)
    return reply


def _note_tool(reply: Reply, part: Json) -> None:
    if call := part.get("functionCall"):
        reply.tool_calls.append(ToolCall(call.get("id"), call["name"], call.get("args", {})))
    elif call := part.get("toolCall"):
        name = call.get("toolName") or call["toolType"].lower()
        reply.tool_calls.append(ToolCall(call.get("id"), name, call.get("args", {}), hosted=True))
    elif call := part.get("executableCode"):
        reply.tool_calls.append(ToolCall(call.get("id"), "code_execution", call, hosted=True))
    elif result := part.get("toolResponse"):
        name = result.get("toolType", "").lower() or None
        reply.tool_results.append(ToolResult(result.get("id"), result.get("response"), name=name))
    elif result := part.get("codeExecutionResult"):
        failed = result.get("outcome") != "OUTCOME_OK"
        reply.tool_results.append(ToolResult(result.get("id"), result, failed, "code_execution"))


def _tokens(document: Json) -> Tokens:
    usage = document.get("usageMetadata") or {}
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
