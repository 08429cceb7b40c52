"""A model request's and response's bodies, in any provider's format, as GenAI attributes.

The formats are told apart by shape. A part that is not known is passed on whole, so nothing is dropped unseen.
"""

from typing import Any

from everycall.sql.cells import as_json, from_text

type Json = dict[str, Any]

ROLES = {"model": "assistant", "developer": "system", "function": "tool"}
# An attribute's type, and the names that providers have for it.
SETTINGS: dict[str, tuple[type, tuple[str, ...]]] = {
    "temperature": (float, ("temperature",)),
    "top_p": (float, ("top_p", "topP")),
    "seed": (int, ("seed",)),
    "max_tokens": (int, ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")),
}
FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "STOP", "completed"), "stop"),
    **dict.fromkeys(("max_tokens", "MAX_TOKENS"), "length"),
    **dict.fromkeys(("tool_calls", "tool_use"), "tool_call"),
}


def _first(document: Json, *keys: str) -> Any:
    return next((document[key] for key in keys if document.get(key) is not None), None)


def _listed(items: object) -> list[Any]:
    return items if isinstance(items, list) else [] if items is None else [items]


def of_request(body: object) -> Json:
    if not isinstance(body, dict) or (turns := _first(body, "messages", "contents", "input", "prompt")) is None:
        return {"everycall.request": as_json(body)}
    found: Json = {"gen_ai.input.messages": as_json([_message(turn, "user") for turn in _listed(turns)])}
    if system := _first(body, "system", "instructions", "systemInstruction", "system_instruction"):
        parts = _parts(system.get("parts", system) if isinstance(system, dict) else system)
        found["gen_ai.system_instructions"] = as_json(parts)
    if tools := _first(body, "tools", "toolConfig"):
        found["everycall.tools"] = as_json(tools)
    nested = _first(body, "generationConfig", "inferenceConfig", "options")
    settings = body | nested if isinstance(nested, dict) else body
    for name, (kind, keys) in SETTINGS.items():
        if type(value := _first(settings, *keys)) in (int, kind) and abs(value) < 2**63:
            found[f"gen_ai.request.{name}"] = kind(value)
    return found


def of_response(body: object) -> Json:
    if not isinstance(body, dict) or not (answers := _answers(body)):
        return {"everycall.response": as_json(body)}
    identifier = _first(body, "id", "responseId")
    return {
        "gen_ai.output.messages": as_json(answers),
        **({"gen_ai.response.id": identifier} if isinstance(identifier, str) else {}),
    }


READERS = {"request": of_request, "response": of_response}


def _answers(body: Json) -> list[Json]:
    match body:
        case {"choices": list(choices)} | {"candidates": list(choices)}:
            ends = [each if isinstance(each, dict) else {"text": each} for each in choices]
            return [_answer([_first(each, "message", "content", "text") or each], each) for each in ends]
        case {"output": list(items)}:
            return [_answer(items, body)]
        case {"output": {"message": message}} | {"message": dict(message)}:
            return [_answer([message], body)]
        case {"role": _, "content": _}:
            return [_answer([body], body)]
        case {"response": str(text)} | {"generation": str(text)}:
            return [_answer([text], body)]
    return []


def _answer(items: list[Any], ending: Json) -> Json:
    parts = [part for item in items for part in _message(item, "assistant")["parts"]]
    reason = _first(ending, "finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason", "status")
    reason = FINISH_REASONS.get(reason, reason) if isinstance(reason, str) else "unknown"
    return {"role": "assistant", "parts": parts, "finish_reason": reason}


def _message(turn: Any, usual_role: str) -> Json:
    match turn:
        case {"role": "tool" | "function", "content": content}:
            return {"role": "tool", "parts": [_tool_result(turn.get("tool_call_id"), content)]}
        case {"role": _} | {"parts": _}:
            role = str(turn.get("role") or usual_role)
            thought = _first(turn, "reasoning_content", "reasoning", "thinking")
            parts = [{"type": "reasoning", "content": thought}] if thought and isinstance(thought, str) else []
            parts += _parts(_first(turn, "content", "parts", "refusal")) + _parts(turn.get("tool_calls"))
            parts += [_blob(None, image) for image in _listed(turn.get("images"))]
            return {"role": ROLES.get(role, role), "parts": parts}
    # The Responses API gives tool calls, their results and reasoning as items with no role.
    part = _part(turn)
    roles = {"tool_call": "assistant", "reasoning": "assistant", "tool_call_response": "tool"}
    return {"role": roles.get(part["type"], usual_role), "parts": [part]}


def _parts(content: object) -> list[Json]:
    return [_part(each) for each in _listed(content) if each != ""]


def _part(part: Any) -> Json:
    match part:
        case {"thought": True, "text": str(text)} | {"type": "thinking", "thinking": str(text)}:
            return {"type": "reasoning", "content": text}
        case {"reasoningContent": {"reasoningText": {"text": str(text)}}}:
            return {"type": "reasoning", "content": text}
        case {"type": "reasoning", "summary": list(summary)}:
            return {"type": "reasoning", "content": "\n".join(str(each.get("content", "")) for each in _parts(summary))}
        case str(text) | {"text": str(text)}:
            return {"type": "text", "content": text}
        case {"function": dict(call)} | {"functionCall": dict(call)} | {"toolUse": dict(call)}:
            return _tool_call(part | call)
        case {"type": "function_call" | "tool_use"}:
            return _tool_call(part)
        case {"type": "function_call_output" | "tool_result"}:
            return _tool_result(_first(part, "call_id", "tool_use_id"), _first(part, "output", "content"))
        case {"functionResponse": dict(result)} | {"toolResult": dict(result)}:
            return _tool_result(_first(result, "id", "toolUseId"), _first(result, "response", "content"))
        case {"image_url": str(url) | {"url": str(url)}} | {"type": "image", "source": {"url": str(url)}}:
            media_type, inline, data = url.removeprefix("data:").partition(";base64,")
            return _blob(media_type, data) if inline else {"type": "uri", "modality": "image", "uri": url}
        case {"source": {"type": "base64", "media_type": str(media_type), "data": data}}:
            return _blob(media_type, data)
        case {"image": {"format": str(subtype), "source": {"bytes": data}}}:
            return _blob(f"image/{subtype}", data)
        case {"inlineData": dict(inline)}:
            return _blob(_first(inline, "mimeType", "mime_type"), inline.get("data"))
        case {"type": str()}:
            return dict(part)
    return {"type": "other", "content": part}


def _tool_call(call: Json) -> Json:
    arguments = _first(call, "arguments", "input", "args")
    if isinstance(arguments, str):
        arguments = from_text(arguments)  # A model's arguments are not always JSON.
    identifier = _first(call, "call_id", "toolUseId", "id")
    return {"type": "tool_call", "id": identifier, "name": call.get("name"), "arguments": arguments}


def _tool_result(identifier: object, response: object) -> Json:
    return {"type": "tool_call_response", "id": identifier, "response": response}


def _blob(media_type: object, data: object) -> Json:
    modality = str(media_type or "image").partition("/")[0]
    return {"type": "blob", "modality": modality, "mime_type": media_type, "content": data}
