"""The playground as an ASGI application, with no opinion on who may use it."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from everycall.errors import EverycallError
from everycall.sql import Session
from everycall.web.pages import call, console, dump, overview, rate, revisions, run, runs, value
from everycall.web.visit import PostFeedback, Visit, problem_page

type OpenSession = Callable[[Request], AbstractContextManager[Session]]
type Page = Callable[[Visit], Response]

LARGEST_FORM = 256 << 10
PAGES: dict[str, Page] = {
    "/": overview.page,
    "/runs": runs.page,
    "/runs/{run}": run.page,
    "/runs/{run}/calls/{call}": call.page,
    "/runs/{run}/dumps/{dump}": dump.page,
    "/runs/{run}/values/{column}/{row}": value.page,
    "/runs/{run}/images/{column}/{row}": value.image,
    "/calls": call.listing,
    "/revisions": revisions.page,
    "/sql": console.page,
    "/sql.csv": console.download,
}


def create_app(
    open_session: OpenSession, post_feedback: PostFeedback | None = None, project: Path | None = None
) -> Starlette:
    """The pages, which read only through SQL and write only feedback. Links follow the prefix that it is mounted at.

    `open_session(request)` gives a context manager around the `sql.Session` that answers all of one page, such as
    `Session(source)` itself. Whatever that source withholds is shown with its state.
    `post_feedback(request, run_id, rating, comment)` stores a rating; without it the pages offer no form.
    Both are called on a worker thread, and may refuse with an `HTTPException` or an `EverycallError`.
    `project` is the folder that source lines are read from; without it no file is read.

    There is no access control here. Put `LoopbackGuard` around it, or a sign-in that also refuses cross-site posts.
    """

    def endpoint(page: Page) -> Callable[[Request], Awaitable[Response]]:
        def answer(request: Request, form: bytes) -> Response:
            with open_session(request) as session:
                return page(Visit(request, session, form, post_feedback, project))

        async def receive(request: Request) -> Response:
            return await run_in_threadpool(answer, request, await _read_form(request))

        return receive

    routes = [
        *(Route(path, endpoint(page)) for path, page in PAGES.items()),
        Route("/runs/{run}/feedback", endpoint(rate.post), methods=["POST"]),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: problem_page, EverycallError: problem_page})


async def _read_form(request: Request) -> bytes:
    form = bytearray()
    async for piece in request.stream():
        form += piece
        if len(form) > LARGEST_FORM:
            raise HTTPException(413, f"The form is over {LARGEST_FORM >> 10} KiB. Go back and shorten the comment.")
    return bytes(form)
