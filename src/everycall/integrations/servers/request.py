# cython: binding=False
"""One HTTP request as a run, whichever server and framework report on it."""

from __future__ import annotations

import sys
import time

import cython
from cython.cimports.everycall.integrations.servers.bodies import Body
from cython.cimports.everycall.recorder.monitor.links import current_run

from everycall.integrations.servers.bodies import fields_of
from everycall.recorder.agents.ledger import used_model
from everycall.recorder.capture import NOT_CAPTURED
from everycall.recorder.capturing.attributes import code_of
from everycall.recorder.process.lineage import follow_traceparent
from everycall.recorder.scopes import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY"))
UNROUTED = "<unrouted>"
# A run's root cannot be renamed once it is written, so it waits this long for its route.
UNSEEN_SECONDS = 2
CLIENT_LEFT = ("ClientDisconnect", "ClientDisconnected", "RequestAborted")

by_run = {}
# By the id of the frame that spans the request.
spanned = {}
unserved = cython.declare(cython.Py_ssize_t, 0)
ignored_paths: set[str] = set()
ignored_templates: list[list[str]] = []


@cython.cclass
class Request:
    """One that is `served` is reported on by a known server. Otherwise the framework stands in."""

    def __init__(
        self, frame: FrameType, method: str, path: Any, query: str, served: cython.bint, outside: cython.bint
    ) -> None:
        global unserved
        self.method, self.path, self.query, self.served = method, path, query, served
        self.label = method if method in METHODS else "OTHER"
        self.begun = time.monotonic()
        self.scope = Scope("request", f"{self.label} {UNROUTED}", False, outside)
        self.scope.run.handler = served or None  # a bare application is its own handler
        self.number, self.prefix, self.content_type = self.scope.run.number, "", ""
        by_run[self.number] = spanned[id(frame)] = self
        unserved += not served

    def linked(self, traceparent: str) -> None:
        follow_traceparent(self.scope, traceparent)

    def entered_framework(self) -> None:
        if not self.is_in_framework:
            self.is_in_framework, self.scope.run.handler = True, None

    def routed(self, template: Any, handler: object = None) -> None:
        if self.route is None:
            self.route = self.prefix + template
            self.scope.run.handler = code_of(handler, self.method)
            name = f"{self.label} {self.route}"
            if self.scope.run.named:
                self.scope.set_field("entrypoint", name)
            self.scope.rename(name)

    def read(self, chunk: Any, source: object = None) -> None:
        """The application has been given this part of the body."""
        if type(chunk) in (bytes, bytearray, memoryview) and chunk:
            if self.received is None:
                self.received = Body(source)
            if self.received.source == source:
                self.received.add(chunk)

    def wrote(self, chunk: Any, source: object = None) -> None:
        if type(chunk) in (bytes, bytearray, memoryview) and chunk:
            if self.sent is None:
                self.sent = Body(source)
            if self.sent.source == source:
                self.sent.add(chunk)

    def answered(self, status: object) -> None:
        if isinstance(status, int) and not self.client_left and self.sent is None:
            self.status = int(status)
            error, self.error = self.error, None
            if self.status >= 500:
                if (error := sys.exception() if error is None else error) is None:
                    self.scope.fail()
                else:
                    self.failed(error)

    def failed(self, error: BaseException) -> None:
        """The error has escaped the application, or was answered with a 5xx."""
        if type(error).__name__ in CLIENT_LEFT or (self.client_left and isinstance(error, OSError)):
            self.client_left = True
        else:
            self.scope.end_later_with(error)

    def show(self) -> None:
        """Let it be written though it may have no route yet."""
        self.is_shown = True
        names, values = self.head()
        if self.number in by_run:
            self.scope.keep_input(names, values)
            self.scope.rename(f"{self.label} {UNROUTED}")

    def close(self) -> None:
        global unserved
        if by_run.pop(self.number, None) is None:
            return
        unserved -= not self.served
        try:
            if self.prefix:  # a mounted application with no routes of its own
                self.routed("/{path}")
            if self.status is not None:
                self.scope.set_field("http_status", self.status)
            if self.client_left:
                self.scope.cancel()
            self.keep_values()
        finally:
            if self.received is not None:
                self.received.release()
            if self.sent is not None:
                self.sent.release()
            self.error = self.description = self.send = self.last_message = None
            self.scope.close()

    def head(self) -> tuple[tuple[str, ...], list[object]]:
        query = {} if not self.query else fields_of(self.query) if self.scope.may_keep()[0] else NOT_CAPTURED
        if self.route is None:
            return ("method", "route", "path", "query"), [self.method, None, self.path, query]
        return ("method", "route", "query"), [self.method, self.route, query]

    def keep_values(self) -> None:
        scope = self.scope
        keeps_input, keeps_output = scope.may_keep() if scope.run.failing or used_model(scope.run) else (False, False)
        names, values = self.head()
        if keeps_input and self.received is not None:
            values.append(self.received.as_value(self.content_type))
            scope.keep_input((*names, "body"), values, self.received.is_cut)
        elif self.has_body or self.received is not None:
            scope.keep_input((*names, "body"), [*values, NOT_CAPTURED])
        else:
            scope.keep_input(names, values)
        if self.sent is not None:
            output = self.sent.as_value() if keeps_output and not self.hides_response else NOT_CAPTURED
            if output is NOT_CAPTURED:
                scope.withhold_output()
            else:
                scope.keep_output(output, self.sent.is_cut)


def current() -> Request | None:
    """The open request that this code works for."""
    return by_run.get(current_run().number) if by_run else None


def reported_by_framework() -> Request | None:
    """The current request, if no known server reports its status and bodies."""
    request: Request | None = current() if unserved else None
    return None if request is None or request.served else request


def spanned_by(frame: FrameType | None) -> Request | None:
    return spanned.get(id(frame))


def take_from(frame: FrameType) -> Request | None:
    """The request that an ending frame has spanned."""
    return spanned.pop(id(frame), None)


def error_is_caught(error: object) -> None:
    if (request := current()) is not None and request.status is None and isinstance(error, BaseException):
        request.error = error


def hide_response(_: FrameType, __: object) -> None:
    """A debugger's error page lists headers, cookies and settings."""
    if (request := current()) is not None:
        request.hides_response = True


def frame_returns(frame: FrameType, _: object) -> None:
    if (request := take_from(frame)) is not None:
        request.close()


def frame_raises(frame: FrameType, error: BaseException) -> None:
    if (request := take_from(frame)) is not None:
        request.failed(error)
        request.close()


def show_slow_requests(all_of_them: bool) -> None:
    now: cython.double = time.monotonic()
    request: Request
    for request in list(by_run.values()):
        if not request.is_shown and (all_of_them or now - request.begun > UNSEEN_SECONDS):
            request.show()


def ignore_routes(routes: tuple[str, ...]) -> None:
    ignored_paths.update(route.rstrip("/") for route in routes)
    ignored_templates.extend(route.rstrip("/").split("/") for route in routes if "{" in route or "<" in route)


def is_ignored(path: Any) -> bool:
    """It has to be known before routing, so a route's parameters are matched here."""
    path = path.rstrip("/")
    if path in ignored_paths or not ignored_templates:
        return path in ignored_paths
    given = path.split("/")
    for template in ignored_templates:
        takes_the_rest = template[-1].endswith(":path}") or template[-1].startswith("<path:")
        if (len(given) >= len(template) if takes_the_rest else len(given) == len(template)) and all(
            part == segment or part.startswith(("{", "<")) for part, segment in zip(template, given, strict=False)
        ):
            return True
    return False
