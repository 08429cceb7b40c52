"""The programs that model_requests.py measures."""

import contextlib
import http.client
import json
import random
import sys
import time

import tools

URL = sys.argv[1]
CHANCE = random.Random(0)
WORDS = ["".join(CHANCE.choices("etaoinshrdlu", k=CHANCE.randint(4, 9))) for _ in range(2000)]


def instrument(tool):
    """Return the OpenAI client and a function that flushes."""
    import openai

    started = tools.start(tool, URL)
    return started.watch(openai.OpenAI(base_url=f"{URL}/v1", api_key="none")), started.flush


def message(role, words):
    return {"role": role, "content": " ".join(CHANCE.choices(WORDS, k=words))}


def ask(client, messages, streamed=False):
    if not streamed:
        return client.chat.completions.create(model="gpt-5", messages=messages).choices[0].message.content
    options = {"stream": True, "stream_options": {"include_usage": True}}
    stream = client.chat.completions.create(model="gpt-5", messages=messages, **options)
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)


def batches(tool):
    client, flush = instrument(tool)
    history = [message(("assistant", "user")[number % 2], 40) for number in range(199)]
    for line in sys.stdin:
        length, streamed, requests = map(int, line.split())
        prompts = [[*history[: length - 1], message("user", 40)] for _ in range(requests)]
        began = time.process_time()
        for messages in prompts:
            ask(client, messages, streamed)
        flush()
        print(time.process_time() - began, flush=True)


def conversation(tool):
    client, flush = instrument(tool)
    messages, sent = [], 0
    for _ in range(64):
        messages.append(message("user", 135))
        sent += len(json.dumps(messages))
        ask(client, messages)
        messages.append(message("assistant", 20))
    flush()
    print(sent)


def refused(connection, prompt):
    connection.request("POST", "/down/v1/chat/completions", json.dumps({"model": "gpt-5", "messages": [prompt]}))
    raise ConnectionError(connection.getresponse().read())


def outage(tool, count):
    """It uses the lightest client, so that failures come as fast as they can."""
    tools.start(tool, URL)
    connection = http.client.HTTPConnection(URL.removeprefix("http://"))
    for _ in range(int(count)):
        with contextlib.suppress(ConnectionError):
            refused(connection, message("user", 40))


if __name__ == "__main__":
    globals()[sys.argv[2]](*sys.argv[3:])
