"""OTLP's binary encoding, which every receiver takes.

Serialized messages that are joined read as one merged message. So an attribute is kept as a span that holds only it,
and a span as a scope that holds only it, and neither is built twice.
"""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from everycall.export.otlp.spans import SCOPE, Span, Value


def attribute(key: str, value: Value) -> bytes:
    return bytes(trace_pb2.Span(attributes=[KeyValue(key=key, value=_any_value(value))]).SerializeToString())


def _any_value(value: Value) -> AnyValue:
    match value:
        case str():
            return AnyValue(string_value=value)
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
    return AnyValue(array_value=ArrayValue(values=map(_any_value, value)))


def span(span: Span) -> bytes:
    scope = trace_pb2.ScopeSpans()
    message = scope.spans.add(
        trace_id=bytes.fromhex(span.trace_id),
        span_id=bytes.fromhex(span.span_id),
        parent_span_id=bytes.fromhex(span.parent_id or ""),
        name=span.name,
        kind=trace_pb2.Span.SpanKind.ValueType(span.kind),
        start_time_unix_nano=span.start_ns,
        end_time_unix_nano=span.end_ns,
    )
    message.MergeFromString(b"".join(span.attributes))
    if span.linked_trace_id:
        linked = bytes.fromhex(span.linked_trace_id)
        message.links.add(trace_id=linked, span_id=linked[:8])
    if span.failed:
        message.status.code = trace_pb2.Status.STATUS_CODE_ERROR
    return bytes(scope.SerializeToString())


def request(resources: list[tuple[dict[str, Value], list[bytes]]]) -> bytes:
    message = ExportTraceServiceRequest()
    for attributes, spans in resources:
        resource_spans = message.resource_spans.add()
        for key, value in attributes.items():
            resource_spans.resource.attributes.add(key=key, value=_any_value(value))
        scope = resource_spans.scope_spans.add()
        scope.scope.name, scope.scope.version = SCOPE
        scope.MergeFromString(b"".join(spans))
    return bytes(message.SerializeToString())
