"""OTLP's JSON encoding, an export request a line, as OpenTelemetry's file format has it."""

from typing import Any

from msgspec import Raw, json

from everycall.export.otlp.spans import SCOPE, Span, Value

_STATUS_ERROR = {"code": 2}
_encode = json.Encoder().encode


def attribute(key: str, value: Value) -> bytes:
    return _encode({"key": key, "value": _any_value(value)})


def _any_value(value: Value) -> dict[str, Any]:
    match value:
        case str():
            return {"stringValue": value}
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
    return {"arrayValue": {"values": list(map(_any_value, value))}}


def _array(items: list[bytes]) -> Raw:
    return Raw(b"[%b]" % b",".join(items))


def span(span: Span) -> bytes:
    fields: dict[str, Any] = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": str(span.start_ns),
        "endTimeUnixNano": str(span.end_ns),
        "attributes": _array(span.attributes),
    }
    if span.parent_id:
        fields["parentSpanId"] = span.parent_id
    if span.linked_trace_id:
        fields["links"] = [{"traceId": span.linked_trace_id, "spanId": span.linked_trace_id[:16]}]
    if span.failed:
        fields["status"] = _STATUS_ERROR
    return _encode(fields)


def request(resources: list[tuple[dict[str, Value], list[bytes]]]) -> bytes:
    name, version = SCOPE
    resource_spans = [
        {
            "resource": {"attributes": _array([attribute(*pair) for pair in attributes.items()])},
            "scopeSpans": [{"scope": {"name": name, "version": version}, "spans": _array(spans)}],
        }
        for attributes, spans in resources
    ]
    return _encode({"resourceSpans": resource_spans}) + b"\n"
