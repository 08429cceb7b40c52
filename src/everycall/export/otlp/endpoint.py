"""Send export requests to an OTLP/HTTP receiver."""

import gzip
import os
import re
import time
import urllib.error
import urllib.request
from email.message import Message
from http.client import HTTPException
from urllib.parse import unquote, urlsplit

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from everycall import __version__
from everycall.errors import EverycallError
from everycall.export.delivery import ExportError, Piece

HEADER_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS")
RETRIED_STATUSES = (429, 502, 503, 504)
RETRY_SECONDS = (0.25, 1, 4)
LONGEST_WAIT_SECONDS = 60
TIMEOUT_SECONDS = 30
REPLY_BYTES = 64 << 10
_PROTOBUF = "application/x-protobuf"
_REMEDIES = {
    401: f"Put the receiver's credentials in {HEADER_VARIABLES[1]}.",
    403: f"Check the credentials in {HEADER_VARIABLES[1]}.",
    413: "Raise the receiver's limit on a request's size, or export without --content.",
}
_CHECK_URL = "Check that the URL is the receiver's OTLP/HTTP address for traces, which usually ends in /v1/traces."


class _StayPut(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the credentials to an address that the user did not give, and drop the spans."""

    def redirect_request(self, *_: object) -> None:
        return None


class Endpoint:
    """`name` is the URL without its query, which may hold a key. `rejected` counts spans that the receiver dropped."""

    def __init__(self, url: str) -> None:
        self._url = _traces_url(url)
        self.name = self._url.partition("?")[0]
        self.rejected = 0
        self.complaint = ""
        self._accepted = 0
        self._headers = {"User-Agent": f"everycall/{__version__}", **_headers()}
        self._headers |= {"Content-Type": _PROTOBUF, "Content-Encoding": "gzip"}
        self._opener = urllib.request.build_opener(_StayPut)

    def send(self, piece: Piece) -> None:
        request = urllib.request.Request(self._url, gzip.compress(piece.data, 1), self._headers)
        for pause in (*RETRY_SECONDS, None):
            try:
                with self._opener.open(request, timeout=TIMEOUT_SECONDS) as reply:
                    self._read(reply.headers, reply.read(REPLY_BYTES))
                self._accepted += piece.items
                return
            except urllib.error.HTTPError as error:
                error.close()
                if pause is None or error.code not in RETRIED_STATUSES:
                    remedy = "Try again later." if pause is None else _REMEDIES.get(error.code, _CHECK_URL)
                    raise self._failure(f"answered with status {error.code}", remedy) from None
                asked = error.headers.get("Retry-After", "")
                time.sleep(min(int(asked), LONGEST_WAIT_SECONDS) if asked.isdecimal() else pause)
            except (OSError, HTTPException) as error:
                if pause is None:
                    raise self._failure(f"cannot be reached ({getattr(error, 'reason', error)})", _CHECK_URL) from None
                time.sleep(pause)

    def _read(self, headers: Message, body: bytes) -> None:
        reply = ExportTraceServiceResponse()
        try:
            if headers.get_content_type() == "application/json":
                json_format.Parse(body or "{}", reply, ignore_unknown_fields=True)
            else:
                reply.ParseFromString(body)
        except (DecodeError, json_format.ParseError, UnicodeDecodeError):
            raise self._failure("answered, but not in OTLP", _CHECK_URL) from None
        self.rejected += reply.partial_success.rejected_spans
        self.complaint = self.complaint or reply.partial_success.error_message[:300]

    def _failure(self, cause: str, remedy: str) -> ExportError:
        taken = self._accepted - self.rejected
        return ExportError(f"{self.name} {cause}{f', after it took {taken:,} spans' * bool(taken)}. {remedy}")


def _traces_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = (
            parts.scheme in ("http", "https") and parts.hostname and parts.hostname.encode("idna") and parts.port != 0
        )
    except ValueError:
        usable = False
    if not usable or not re.fullmatch("[!-~]+", url):
        raise EverycallError("--endpoint is not an HTTP URL. Give one such as http://localhost:4318.")
    if "@" in parts.netloc:
        raise EverycallError(f"--endpoint holds a user name. Put credentials in {HEADER_VARIABLES[1]} instead.")
    path = parts.path if parts.path.strip("/") else "/v1/traces"
    return parts._replace(path=path, fragment="").geturl()


def _headers() -> dict[str, str]:
    variable = next((name for name in HEADER_VARIABLES if os.environ.get(name)), HEADER_VARIABLES[0])
    headers = {}
    for pair in filter(str.strip, os.environ.get(variable, "").split(",")):
        name, equals, value = (unquote(part).strip() for part in pair.partition("="))
        if not (equals and re.fullmatch(r"[\w.-]+", name, re.ASCII) and re.fullmatch("[ -~]*", value)):
            raise EverycallError(f"{variable} is not a list of headers. Write it as name=value,name=value.")
        headers[name] = value
    return headers
