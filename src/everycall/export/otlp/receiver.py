"""Send export requests to an OTLP/HTTP receiver."""

import gzip
import os
import re
import urllib.request
from urllib.parse import unquote, urlsplit

import urllib3
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from everycall.errors import EverycallError
from everycall.export.delivery import ExportError, Piece
from everycall.version import VERSION

HEADER_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS")
RETRIED_STATUSES = (429, 502, 503, 504)
LONGEST_WAIT_SECONDS = 60
TIMEOUT_SECONDS = 30
REPLY_BYTES = 64 << 10
_REMEDIES = {
    401: f"Put the receiver's credentials in {HEADER_VARIABLES[1]}.",
    403: f"Check the credentials in {HEADER_VARIABLES[1]}.",
    413: "Raise the receiver's limit on a request's size, or export without --content.",
    **dict.fromkeys(RETRIED_STATUSES, "Try again later."),
}
_CHECK_URL = "Check that the URL is the receiver's OTLP/HTTP address for traces, which usually ends in /v1/traces."


class _Retry(urllib3.Retry):
    RETRY_AFTER_STATUS_CODES = frozenset()  # OTLP allows a retry only for RETRIED_STATUSES

    def parse_retry_after(self, retry_after: str) -> float:
        try:
            return min(super().parse_retry_after(retry_after), LONGEST_WAIT_SECONDS)
        except urllib3.exceptions.InvalidHeader:
            return 0


RETRY = _Retry(3, allowed_methods=None, status_forcelist=RETRIED_STATUSES, backoff_factor=1, raise_on_status=False)


class Receiver:
    """`name` is the URL without its query, which may hold a key. `rejected` counts spans that the receiver dropped."""

    def __init__(self, url: str) -> None:
        self._url = _traces_url(url)
        self.name = self._url.partition("?")[0]
        self.rejected = 0
        self.complaint = ""
        self._accepted = 0
        self._headers = urllib3.HTTPHeaderDict({"User-Agent": f"everycall/{VERSION}"})
        self._headers.update(_headers() | {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"})
        self._pool = _pool(self._url)

    def send(self, piece: Piece) -> None:
        try:
            # A redirect would carry the credentials to an address that the user did not give, and drop the spans.
            with self._pool.request(
                "POST",
                self._url,
                body=gzip.compress(piece.data, 1),
                headers=self._headers,
                retries=RETRY,
                redirect=False,
                timeout=TIMEOUT_SECONDS,
                preload_content=False,
            ) as reply:
                if reply.status >= 300:
                    remedy = _REMEDIES.get(reply.status, _CHECK_URL)
                    raise self._failure(f"answered with status {reply.status}", remedy)
                self._read(reply.headers.get("Content-Type", ""), reply.read(REPLY_BYTES))
        except urllib3.exceptions.HTTPError as error:
            # The error itself quotes the URL's query.
            cause = getattr(error, "reason", None) or error
            raise self._failure(f"cannot be reached ({cause.__cause__ or cause})", _CHECK_URL) from None
        self._accepted += piece.items

    def _read(self, content_type: str, body: bytes) -> None:
        reply = ExportTraceServiceResponse()
        try:
            if content_type.lower().startswith("application/json"):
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


def _pool(url: str) -> urllib3.PoolManager:
    """urllib3 does not read the environment's proxy settings by itself."""
    parts = urlsplit(url)
    proxy = urllib.request.getproxies().get(parts.scheme)
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return urllib3.PoolManager()
    try:
        address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        credentials = urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth))
        return urllib3.ProxyManager(address._replace(auth=None).url, proxy_headers=credentials)
    except ValueError:
        raise EverycallError(f"{parts.scheme}_proxy is not an HTTP URL. Correct it, or unset it.") from None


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
