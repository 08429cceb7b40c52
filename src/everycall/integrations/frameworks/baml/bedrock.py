"""Restore the events of a Bedrock stream, which BAML collects only as the AWS SDK's debug text."""

import json
import re

DELTA = re.compile(
    r'ContentBlockDelta\(.*?Some\((ReasoningContent\()?Text\("(.*)"\)+, content_block_index: (\d+) ', re.S
)
STOP = re.compile(r"MessageStop\(.*?stop_reason: (\w+)")
COUNT = re.compile(r"(\w+_tokens): (?:Some\()?(\d+)")
ESCAPE = re.compile(r"\\u\{(\w+)\}|\\(.)")
ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "0": "\0"}


def restored(event: str) -> str:
    """The event as Bedrock sent it, as far as it holds text, a stop reason or usage."""
    debug = json.loads(event).get("debug")
    return event if debug is None else json.dumps(_parsed(debug))


def _parsed(debug: str) -> dict[str, object]:
    if found := DELTA.match(debug):
        text = {"text": ESCAPE.sub(_unescaped, found[2])}
        delta = {"reasoningContent": text} if found[1] else text
        return {"contentBlockDelta": {"contentBlockIndex": int(found[3]), "delta": delta}}
    if found := STOP.match(debug):
        return {"messageStop": {"stopReason": re.sub(r"\B[A-Z]", r"_\g<0>", found[1]).lower()}}
    if debug.startswith("Metadata("):
        usage = {re.sub("_(.)", lambda at: at[1].upper(), name): int(count) for name, count in COUNT.findall(debug)}
        return {"metadata": {"usage": usage}}
    return {}


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else ESCAPED.get(escape[2], escape[2])
