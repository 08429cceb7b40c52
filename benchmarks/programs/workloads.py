"""The programs that workloads.py measures. Each function prepares one, and returns a batch of its work."""

import ast
import asyncio
import contextlib
import difflib
import json
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor

ORDERS = [{"id": n, "customer": f"<customer {n}>", "lines": [n % 7, n % 11, 3], "paid": n % 3 > 0} for n in range(300)]
run = asyncio.new_event_loop().run_until_complete


def parser():
    import lark

    grammar = """
        ?value: object | array | ESCAPED_STRING | SIGNED_NUMBER | "true" | "false"
        array: "[" [value ("," value)*] "]"
        object: "{" [pair ("," pair)*] "}"
        pair: ESCAPED_STRING ":" value
        %import common (ESCAPED_STRING, SIGNED_NUMBER, WS)
        %ignore WS
    """
    parse, text = lark.Lark(grammar, start="value", parser="lalr").parse, json.dumps(ORDERS * 3)
    return lambda: parse(text)


def templates():
    import jinja2

    page = """
        {% macro money(n) %}{{ "%.2f"|format(n) }}{% endmacro %}
        {% for order in orders %}<tr class="{{ loop.cycle('odd', 'even') }}"><td>{{ order.customer|title }}
        {% for line in order.lines %}<td>{{ money(line) }}{% endfor %}{% if not order.paid %}due{% endif %}{% endfor %}
    """
    engine = jinja2.Environment(autoescape=True)
    return lambda: [engine.from_string(page).render(orders=ORDERS) for _ in range(6)]


def async_library():
    import anyio

    async def produce(send, lock):
        async with send:
            for order in ORDERS:
                async with lock:
                    await send.send(order)

    async def pipeline():
        (send, receive), lock = anyio.create_memory_object_stream(4), anyio.Lock()
        async with anyio.create_task_group() as group, receive:
            with send:
                for _ in range(10):
                    group.start_soon(produce, send.clone(), lock)
            return [order async for order in receive]

    return lambda: run(pipeline())


def web_service():
    import httpx
    from fastapi import Depends, FastAPI
    from pydantic import BaseModel

    app = FastAPI()

    class Order(BaseModel):
        id: int
        customer: str
        lines: list[int]

    async def tax_rate():
        return 0.2

    async def price(line):
        await asyncio.sleep(0)
        return line * 3

    @app.post("/orders")
    async def quote(order: Order, rate: float = Depends(tax_rate)):
        return {"id": order.id, "total": sum(await asyncio.gather(*map(price, order.lines))) * (1 + rate)}

    async def customers():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as client:
            for order in ORDERS[:200]:
                (await client.post("/orders", json=order)).raise_for_status()

    return lambda: run(customers())


def streaming_agent():
    import openai

    client = openai.AsyncOpenAI(base_url=f"{sys.argv[2]}/v1", api_key="none")

    async def words(messages):
        async for chunk in await client.chat.completions.create(model="gpt-5", messages=messages, stream=True):
            if chunk.choices:
                yield chunk.choices[0].delta.content or ""

    async def agent():
        messages = []
        for order in ORDERS[:12]:
            messages.append({"role": "user", "content": f"At {time.time()}, where is {json.dumps(order)}?"})
            messages.append({"role": "assistant", "content": "".join([word async for word in words(messages)])})

    return lambda: run(agent())


def total(order):
    return sum(order["lines"])


def tasks():
    async def handle(order):
        await asyncio.sleep(0)
        return total(order)

    async def crowd():
        await asyncio.gather(*(handle(ORDERS[n % len(ORDERS)]) for n in range(10_000)))

    return lambda: run(crowd())


def threads():
    def job(_):
        return [total(order) + len(json.dumps(order)) for order in ORDERS]

    pool = ThreadPoolExecutor(32)
    return lambda: list(pool.map(job, range(128)))


def exceptions():
    def quantity(text):
        return int(text)

    def line(text):
        try:
            return quantity(text)
        except ValueError as error:
            raise LookupError(text) from error

    def batch():
        for text in ("3", "three") * 20_000:
            with contextlib.suppress(LookupError):
                line(text)

    return batch


def libraries():
    with open(difflib.__file__) as file:
        source = file.read()

    def batch():
        lines = ast.unparse(ast.parse(source)).splitlines()
        changes = list(difflib.unified_diff(source.splitlines(), lines))
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            database.execute("CREATE TABLE changes (line)")
            database.executemany("INSERT INTO changes VALUES (?)", zip(changes))
            json.dumps(database.execute("SELECT line, count(*) FROM changes GROUP BY line").fetchall(), indent=2)

    return lambda: [batch() for _ in range(8)]


work = globals()[sys.argv[1]]()
flush = getattr(sys.modules.get("everycall"), "flush", int)
for _ in sys.stdin:
    began = time.process_time()
    work()
    flush()
    print(time.process_time() - began, flush=True)
