"""What capturing, scrubbing, encoding and reading values costs, in CPU time."""

import base64
import dataclasses
import json
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

from everycall import settings
from everycall.content.capture.capturer import Capturer
from everycall.content.encode.encoder import Encoder
from everycall.evidence import values

ROUNDS = 7


@dataclasses.dataclass
class Customer:
    name: str
    age: int
    plan: str


def least_seconds(step: Callable[[Any], object], inputs: Callable[[], Sequence[Any]]) -> float:
    """The quickest round's time per input. Each round gets new inputs, so no cache has seen them."""
    times = []
    for _ in range(ROUNDS):
        batch = inputs()
        started = time.thread_time()
        for item in batch:
            step(item)
        times.append((time.thread_time() - started) / len(batch))
    return min(times)


def main() -> None:
    loaded = settings.load()
    capturer, encoder = Capturer(loaded, lambda module: module == __name__), Encoder(loaded)
    rng = random.Random(1)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(2000)]

    def prose(count: int) -> str:
        return " ".join(rng.choices(words, k=count))

    def message() -> dict[str, str]:
        return {"role": rng.choice(["user", "assistant"]), "content": prose(80)}

    history = [message() for _ in range(200)]

    def turns() -> list[dict[str, Any]]:
        bodies = []
        for _ in range(50):
            history[:] = [*history[1:], message()]
            bodies.append({"model": "m", "messages": list(history)})
        return bodies

    def numbers() -> range:
        return range(start := rng.randrange(10**9), start + 5000)

    def small_run(number: int) -> None:
        encoder.encode(capturer.arguments(("order", "note"), [number, "gift wrap"]))
        encoder.encode(capturer.value({"total": number, "paid": True}))

    def whole(value: object) -> None:
        encoder.encode(capturer.value(value))

    cases: list[tuple[str, Callable[[Any], object], Callable[[], Sequence[Any]]]] = [
        ("small args and result", small_run, numbers),
        ("dataclass", whole, lambda: [Customer("Ada", number, "pro") for number in numbers()]),
        ("KeyError", whole, lambda: [KeyError(number) for number in numbers()]),
        ("200 messages, one new: capture", capturer.value, turns),
        ("200 messages, one new: capture and encode", whole, turns),
        ("200 messages, one new: wire JSON", encoder.encode_json, lambda: [json.dumps(t).encode() for t in turns()]),
        ("1 MB of new prose", whole, lambda: [prose(154_000)]),
        ("1 MB of new base64", whole, lambda: [base64.b64encode(rng.randbytes(750_000)).decode()]),
        ("1,536 floats", whole, lambda: [[rng.random() for _ in range(1536)]]),
        ("capture of 10,000,000 items", capturer.value, lambda: [[0] * 10_000_000]),
    ]
    for name, step, inputs in cases:
        print(f"{name:45}{least_seconds(step, inputs) * 1e6:10.2f} µs")
        encoder.drain()

    for name, make in (
        ("small", lambda n: {"order": n}),
        ("three-node", lambda n: {"n": n, "a": [message(), message()]}),
    ):
        cids = [encoder.encode_plain(make(number))[1] for number in range(20_000)]
        nodes = dict(encoder.drain())
        seconds = least_seconds(lambda batch, nodes=nodes: values.assemble(batch, lambda _: nodes), [cids].copy)
        print(f"{f'assemble {name} values':45}{len(cids) / seconds:10,.0f} /s")


if __name__ == "__main__":
    main()
