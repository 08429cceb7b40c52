"""One small shop, written for each web framework. Each is app.py, and its application is `app`."""

COMMON = """
import json, time

def helper(): ...

def price(n):
    for _ in range(n):
        helper()
    return {"price": 12 // n}

def charge(order):
    raise ValueError("declined")

def chunks(count, pause=0):
    for number in range(count):
        helper()
        time.sleep(pause)
        yield b"chunk %d;" % number

def broken_chunks():
    yield b"so far;"
    raise KeyError("midway")
"""

FASTAPI = """
from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import StreamingResponse

app, shop, sub = FastAPI(), APIRouter(), FastAPI()

@shop.get("/{n}")
def item(n: int):
    return price(n)

@app.post("/orders")
async def order(request: Request):
    await request.body()
    charge(await request.json())

@app.get("/stream")
def stream():
    return StreamingResponse(chunks(3))

@app.get("/broken")
def broken():
    return StreamingResponse(broken_chunks())

@app.get("/endless")
def endless():
    return StreamingResponse(chunks(10**6, 0.01))

@app.get("/health")
async def health(): ...

@sub.get("/{name}")
async def page(name):
    return name

app.include_router(shop, prefix="/items")
app.mount("/sub", sub)
"""

STARLETTE = """
from starlette.applications import Starlette
from starlette.endpoints import HTTPEndpoint
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Mount, Route

async def item(request):
    return JSONResponse(price(int(request.path_params["n"])))

async def order(request):
    charge(await request.json())

def health(request):
    return JSONResponse(None)

class Page(HTTPEndpoint):
    async def get(self, request):
        return JSONResponse(None)

async def middleware(request, call_next):
    return await call_next(request)

app = Starlette(
    routes=[
        Route("/items/{n}", item),
        Route("/orders", order, methods=["POST"]),
        Route("/stream", lambda request: StreamingResponse(chunks(3))),
        Route("/broken", lambda request: StreamingResponse(broken_chunks())),
        Route("/endless", lambda request: StreamingResponse(chunks(10**6, 0.01))),
        Route("/health", health),
        Mount("/sub", routes=[Route("/{name}", Page)]),
    ],
    middleware=[Middleware(BaseHTTPMiddleware, dispatch=middleware)],
)
"""

FLASK = """
from flask import Flask, request
from werkzeug.middleware.dispatcher import DispatcherMiddleware

app, sub = Flask(__name__), Flask("sub")

@app.get("/items/<n>")
def item(n):
    return price(int(n))

@app.post("/orders")
def order():
    charge(request.json)

app.add_url_rule("/stream", "stream", lambda: chunks(3))
app.add_url_rule("/broken", "broken", lambda: broken_chunks())
app.add_url_rule("/endless", "endless", lambda: chunks(10**6, 0.01))

@app.get("/health")
def health():
    return ""

@sub.get("/<name>")
def page(name):
    return name

app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {"/sub": sub})
"""

DJANGO = """
import sys
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse, StreamingHttpResponse
from django.urls import include, path
from django.views import View

settings.configure(ROOT_URLCONF=__name__, SECRET_KEY="none", ALLOWED_HOSTS=["*"])

def item(request, n):
    return JsonResponse(price(int(n)))

def order(request):
    charge(json.loads(request.body))

def health(request):
    return JsonResponse({})

class Page(View):
    def get(self, request, name):
        return JsonResponse({})

async def awaited(source):
    import asyncio
    for chunk in source:
        yield chunk
        await asyncio.sleep(0)

def streamed(request, source):
    return StreamingHttpResponse(awaited(source) if hasattr(request, "scope") else source)

urlpatterns = [
    path("items/<n>", item),
    path("orders", order),
    path("stream", lambda request: streamed(request, chunks(3))),
    path("broken", lambda request: streamed(request, broken_chunks())),
    path("endless", lambda request: streamed(request, chunks(10**6, 0.01))),
    path("health", health),
    path("sub/", include([path("<name>", Page.as_view())])),
]
app, asgi = get_wsgi_application(), get_asgi_application()

if __name__ == "__main__":
    from django.core.management import execute_from_command_line
    execute_from_command_line(sys.argv)
"""

APPS = {
    name: COMMON + source
    for name, source in {"fastapi": FASTAPI, "starlette": STARLETTE, "flask": FLASK, "django": DJANGO}.items()
}
