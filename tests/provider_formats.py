"""How the stand-in in provider.py spells an answer. Each format gives its whole document and its stream's events."""

import base64
import json
import struct
import zlib

ERROR = "The stand-in failed on purpose"
VECTOR = [0.5, -0.25]


def split(text):
    return [text[start : start + 6] for start in range(0, len(text), 6)]


def openai_chat(body, answer, calls):
    head = {"id": "reply_1", "created": 1, "model": body.get("model", "stand-in")}
    counts = {"prompt_tokens": 100, "completion_tokens": 12, "total_tokens": 112}
    counts |= {"prompt_tokens_details": {"cached_tokens": 40}, "completion_tokens_details": {"reasoning_tokens": 5}}
    usage = {"usage": counts} if answer.usage else {}
    finish = "tool_calls" if calls else "stop"
    if "prompt" in body:
        head["object"], whole = "text_completion", {"text": answer.text}
        choices = [*({"text": piece} for piece in split(answer.text)), {"text": "", "finish_reason": finish}]
    else:
        message = {"role": "assistant", "content": answer.text or None}
        deltas = [{"role": "assistant"}, *({"content": piece} for piece in split(answer.text))]
        for index, (id, name, arguments) in enumerate(calls):
            call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            message.setdefault("tool_calls", []).append(call)
            fragments = [{**call, "function": {"name": name, "arguments": ""}}]
            fragments += [{"function": {"arguments": piece}} for piece in split(json.dumps(arguments))]
            deltas += [{"tool_calls": [{"index": index, **fragment}]} for fragment in fragments]
        whole = {"message": message}
        choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    chunk = {"object": "chat.completion.chunk", **head}
    events = [{**chunk, "choices": [{"index": 0, "finish_reason": None, **choice}]} for choice in choices]
    if usage and (body.get("stream_options") or {}).get("include_usage"):
        events.append({**chunk, "choices": [], **usage})
    choice = {"index": 0, "finish_reason": finish, **whole}
    return {"object": "chat.completion", **head, "choices": [choice], **usage}, events


def openai_responses(body, answer, calls):
    head = {"id": "reply_1", "object": "response", "created_at": 1, "model": body.get("model"), "error": None}
    head |= {"tools": body.get("tools", []), "tool_choice": "auto", "parallel_tool_calls": True}
    events = [{"type": "response.created", "response": {**head, "status": "in_progress", "output": []}}]
    output = []

    def add(item, opening, steps):
        place = {"output_index": len(output), "item_id": item["id"]}
        output.append({**item, "status": "completed"})
        opened = ("output_item.added", {"item": {**item, **opening, "status": "in_progress"}})
        for kind, fields in [opened, *steps, ("output_item.done", {"item": output[-1]})]:
            events.append({"type": f"response.{kind}", **place, **fields})

    if answer.text:
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        steps = [("content_part.added", {"content_index": 0, "part": {**part, "text": ""}})]
        steps += [("output_text.delta", {"content_index": 0, "delta": p, "logprobs": []}) for p in split(answer.text)]
        add({"id": "msg_1", "type": "message", "role": "assistant", "content": [part]}, {"content": []}, steps)
    for id, name, arguments in calls:
        item = {"id": f"fc_{id}", "type": "function_call", "call_id": id, "name": name}
        steps = [("function_call_arguments.delta", {"delta": piece}) for piece in split(json.dumps(arguments))]
        add({**item, "arguments": json.dumps(arguments)}, {"arguments": ""}, steps)
    document = {**head, "status": "completed", "output": output}
    if answer.usage:
        document["usage"] = {"input_tokens": 100, "output_tokens": 12, "total_tokens": 112}
        document["usage"]["input_tokens_details"] = {"cached_tokens": 40, "cache_write_tokens": 0}
        document["usage"]["output_tokens_details"] = {"reasoning_tokens": 5}
    events.append({"type": "response.completed", "response": document})
    return document, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def anthropic(body, answer, calls):
    head = {"id": "reply_1", "type": "message", "role": "assistant", "model": body.get("model", "stand-in")}
    sent = {"input_tokens": 50, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 10}
    written = {"output_tokens": 12, "output_tokens_details": {"thinking_tokens": 5}}
    blocks = []
    if answer.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in split(answer.text)]
        blocks.append(({"type": "text", "text": answer.text}, {"text": ""}, deltas))
    for id, name, arguments in calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in split(json.dumps(arguments))]
        blocks.append(({"type": "tool_use", "id": id, "name": name, "input": arguments}, {"input": {}}, deltas))
    stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    opening = {**head, "content": [], "stop_reason": None, "usage": {**sent, "output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
    for index, (block, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": written}, {"type": "message_stop"}]
    return {**head, "content": [block for block, _, _ in blocks], **stop, "usage": sent | written}, events


def gemini(body, answer, calls):
    def reply(parts, written, **candidate):
        usage = {"promptTokenCount": 100, "cachedContentTokenCount": 40, "thoughtsTokenCount": 5}
        usage |= {"candidatesTokenCount": written, "totalTokenCount": 105 + written}
        head = {"modelVersion": "stand-in", "responseId": "reply_1"} | (
            {"usageMetadata": usage} if answer.usage else {}
        )
        return {"candidates": [{"content": {"role": "model", "parts": parts}, "index": 0, **candidate}], **head}

    asked = [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in calls]
    events = [reply([{"text": piece}], min(count, 7)) for count, piece in enumerate(split(answer.text), 1)]
    events.append(reply(asked or [{"text": ""}], 7, finishReason="STOP"))
    return reply([{"text": answer.text}] * bool(answer.text) + asked, 7, finishReason="STOP"), events


def bedrock_converse(body, answer, calls):
    content = [{"text": answer.text}] * bool(answer.text)
    events = [{"messageStart": {"role": "assistant"}}]
    events += [{"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": p}}} for p in split(answer.text)]
    events += [{"contentBlockStop": {"contentBlockIndex": 0}}] * len(content)
    for id, name, arguments in calls:
        place, call = {"contentBlockIndex": len(content)}, {"toolUseId": id, "name": name}
        content.append({"toolUse": {**call, "input": arguments}})
        events.append({"contentBlockStart": {**place, "start": {"toolUse": call}}})
        for piece in split(json.dumps(arguments)):
            events.append({"contentBlockDelta": {**place, "delta": {"toolUse": {"input": piece}}}})
        events.append({"contentBlockStop": place})
    usage = {"inputTokens": 50, "cacheReadInputTokens": 40, "cacheWriteInputTokens": 10}
    metadata = {"usage": {**usage, "outputTokens": 12, "totalTokens": 112}, "metrics": {"latencyMs": 1}}
    stop = {"stopReason": "tool_use" if calls else "end_turn"}
    events += [{"messageStop": stop}, {"metadata": metadata}]
    return {"output": {"message": {"role": "assistant", "content": content}}, **stop, **metadata}, events


def llama(body, answer, calls):
    events = [{"generation": piece, "stop_reason": None} for piece in split(answer.text)]
    return {"generation": answer.text, "stop_reason": "stop"}, [*events, {"generation": "", "stop_reason": "stop"}]


def ollama(body, answer, calls):
    def reply(text, **message):
        content = {"message": {"role": "assistant", "content": text, **message}}
        return {"model": body["model"], "done": False} | (content if "messages" in body else {"response": text})

    asked = (
        {"tool_calls": [{"function": {"name": name, "arguments": args}} for _, name, args in calls]} if calls else {}
    )
    end = {"done": True, "done_reason": "stop"} | ({"prompt_eval_count": 100, "eval_count": 12} if answer.usage else {})
    return reply(answer.text, **asked) | end, [*map(reply, split(answer.text)), reply("", **asked), reply("") | end]


EMBEDDINGS = {
    "/embeddings": {
        "object": "list",
        "model": "stand-in",
        "data": [{"object": "embedding", "index": 0, "embedding": VECTOR}],
        "usage": {"prompt_tokens": 100, "total_tokens": 100},
    },
    "/api/embed": {"model": "stand-in", "embeddings": [VECTOR], "prompt_eval_count": 100},
    ":batchEmbedContents": {"embeddings": [{"values": VECTOR}]},
    ":predict": {"predictions": [{"embeddings": {"values": VECTOR, "statistics": {"token_count": 100}}}]},
}


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


def aws_message(kind, name, payload):
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    data = json.dumps({**payload, "p": "abcdefgh"}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))


def format_for(path, body):
    if "/invoke" in path:
        if "anthropic_version" in body:
            return anthropic
        return llama if "prompt" in body else bedrock_converse if "inferenceConfig" in body else openai_chat
    markers = {"/completions": openai_chat, "/responses": openai_responses, "/messages": anthropic}
    markers |= {"awPredict": anthropic, "enerateContent": gemini, "/converse": bedrock_converse, "/api/": ollama}
    return next(format for marker, format in markers.items() if marker in path)


def render(url, body, answer, calls):
    """The content type, the pieces of the body, and whether they are a stream."""
    path = url.partition("?")[0]
    if answer.status != 200:
        return whole({"message": ERROR} if path.startswith("/model/") else {"error": {"message": ERROR}})
    for ending, document in EMBEDDINGS.items():
        if path.endswith(ending):
            return whole(document)
    format = format_for(path, body)
    document, events = format(body, answer, calls)
    if "stream" not in path and not body.get("stream", format is ollama):
        return whole(document)
    fails = answer.error_after is not None
    if path.startswith("/model/"):
        if "/invoke" in path:
            events[-1]["amazon-bedrock-invocationMetrics"] = {"inputTokenCount": 100, "outputTokenCount": 12}
            events = [{"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}} for event in events]
        pieces = [aws_message("event", *next(iter(event.items()))) for event in events[: answer.error_after]]
        pieces += [aws_message("exception", "modelStreamErrorException", {"message": ERROR})] * fails
        return "application/vnd.amazon.eventstream", pieces, True
    error = {
        anthropic: {"type": "error", "error": {"type": "overloaded_error", "message": ERROR}},
        openai_responses: {"type": "error", "code": "server_error", "message": ERROR, "sequence_number": len(events)},
        ollama: {"error": ERROR},
    }.get(format, {"error": {"code": 500, "message": ERROR}})
    events = events[: answer.error_after] + [error] * fails
    if format is ollama:
        return "application/x-ndjson", [json.dumps(event).encode() + b"\n" for event in events], True
    if format is gemini and "alt=sse" not in url:
        texts = [json.dumps(event, indent=2).encode() for event in events]
        return "application/json", [b"[" + texts[0], *(b"\n,\r\n" + text for text in texts[1:]), b"\n]"], True
    return "text/event-stream", [*map(server_sent, events), *[b"data: [DONE]\n\n"] * (format is openai_chat)], True


def whole(document):
    return "application/json", [json.dumps(document, ensure_ascii=False).encode()], False
