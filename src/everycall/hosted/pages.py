"""The playground's pages behind a sign-in, which trades a token for a cookie."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from everycall import web
from everycall.hosted import access, intake
from everycall.hosted.admission import Load, read_body
from everycall.hosted.services import OUTAGES, Refused, Services, unavailable
from everycall.hosted.source import HostedSource
from everycall.spool.upload.messages import FeedbackRequest
from everycall.sql import Session
from everycall.web.request import render

COOKIE = "everycall"
_LARGEST_FORM = 4 << 10


class SignedIn:
    def __init__(self, services: Services, load: Load, turns: asyncio.Semaphore) -> None:
        self._services, self._load, self._turns = services, load, turns
        self._pages = web.create_app(self._open_session, self._post_feedback)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        path, database = scope["path"], self._services.database
        if request.method not in ("GET", "HEAD") and not _is_from_own_page(request):
            raise Refused(403, "Only this server's own pages may post here.", "Open its address and try again.")
        if path.startswith("/static/"):
            return await self._pages(scope, receive, send)
        secret = request.cookies.get(COOKIE, "")
        if (path, request.method) == ("/sign-in", "POST"):
            response = await self._sign_in(request)
        elif (path, request.method) == ("/sign-out", "POST"):
            await run_in_threadpool(access.sign_out, database, secret)
            response = RedirectResponse("/", 303)
            response.delete_cookie(COOKIE)
        elif grant := await run_in_threadpool(access.by_sign_in, database, secret):
            with self._load.query():
                async with self._turns:
                    return await self._pages({**scope, "grant": grant}, receive, send)
        else:
            asked = f"{request.url.path}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
            response = render(request, "sign_in.html", 401, {"problem": None, "next": asked})
        await response(scope, receive, send)

    async def _sign_in(self, request: Request) -> Response:
        form = parse_qs((await read_body(request, _LARGEST_FORM)).decode(errors="replace"))
        token, asked = (form.get(name, [""])[0].strip() for name in ("token", "next"))
        # Only a path of this server: a browser reads `//host` and `/\host` as another.
        target = asked if asked[:1] == "/" and asked[1:2] not in ("/", "\\") and asked.isprintable() else "/"
        try:
            grant = await run_in_threadpool(access.by_token, self._services.database, token)
            grant.require("structure")
        except Refused as refusal:
            return render(request, "sign_in.html", refusal.status, {"problem": refusal.message, "next": target})
        secret = await run_in_threadpool(access.sign_in, self._services.database, grant)
        response = RedirectResponse(target, 303)
        secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(COOKIE, secret, access.SIGN_IN_SECONDS, httponly=True, samesite="lax", secure=secure)
        return response

    @contextmanager
    def _open_session(self, request: Request) -> Iterator[Session]:
        try:
            source = HostedSource(self._services, request.scope["grant"], "page")
        except Refused as refusal:
            raise HTTPException(refusal.status, str(refusal)) from None
        except OUTAGES as error:
            raise HTTPException(503, str(unavailable("serving a page", error))) from None
        with source, Session(source) as session:
            yield session

    def _post_feedback(self, request: Request, run_id: str, rating: float, comment: str | None) -> None:
        grant: access.Grant = request.scope["grant"]
        try:
            grant.require("content", "ingest")
            intake.accept_feedback(self._services, grant.project_id, FeedbackRequest(run_id, rating, comment))
        except Refused as refusal:
            raise HTTPException(refusal.status, str(refusal)) from None


def _is_from_own_page(request: Request) -> bool:
    """A browser names the origin of every post, and a proxy in front may have changed the scheme."""
    return urlsplit(request.headers.get("origin", "")).netloc == request.headers.get("host")
