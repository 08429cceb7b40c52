"""The programs that model_requests.py measures. Each tool is set up as its docs say, but exports to the stand-in."""

import contextlib
import http.client
import json
import os
import random
import resource
import sys
import time

URL = sys.argv[1]
CHANCE = random.Random(0)
WORDS = ["".join(CHANCE.choices("etaoinshrdlu", k=CHANCE.randint(4, 9))) for _ in range(2000)]


def stay_on_this_machine(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise OSError(f"the benchmark does not reach {arguments[0]}")


def instrument(tool):
    """Return the OpenAI client and a function that flushes."""
    import openai

    def client():
        return openai.OpenAI(base_url=f"{URL}/v1", api_key="none")

    if tool == "everycall":
        import everycall

        everycall.start()
        return client(), everycall.flush
    if tool == "braintrust":
        os.environ.update(BRAINTRUST_APP_URL=URL, BRAINTRUST_API_URL=URL, BRAINTRUST_API_KEY="none")
        import braintrust

        logger = braintrust.init_logger(project="bench")
        return braintrust.wrap_openai(client()), logger.flush
    if tool == "openinference":
        from openinference.instrumentation.openai import OpenAIInstrumentor
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{URL}/v1/traces")))
        OpenAIInstrumentor().instrument(tracer_provider=provider)
        return client(), provider.force_flush
    if tool == "langfuse":
        os.environ.update(LANGFUSE_BASE_URL=URL, LANGFUSE_HOST=URL, LANGFUSE_PUBLIC_KEY="pk", LANGFUSE_SECRET_KEY="sk")
        import langfuse.openai

        return client(), langfuse.get_client().flush
    if tool == "logfire":
        import logfire

        logfire.configure(token="none", console=False, advanced=logfire.AdvancedOptions(base_url=URL))
        logfire.instrument_openai()
        return client(), logfire.force_flush
    return client(), lambda: None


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


def conversation():
    client, _ = instrument("everycall")
    messages, sent = [], 0
    for _ in range(64):
        messages.append(message("user", 135))
        sent += len(json.dumps(messages))
        ask(client, messages)
        messages.append(message("assistant", 20))
    print(sent)


def refused(connection, prompt):
    connection.request("POST", "/down/v1/chat/completions", json.dumps({"model": "gpt-5", "messages": [prompt]}))
    raise ConnectionError(connection.getresponse().read())


def outage(tool, count):
    """It uses the lightest client, so that failures come as fast as they can."""
    if tool == "everycall":
        import everycall

        everycall.start()
    connection = http.client.HTTPConnection(URL.removeprefix("http://"))
    for _ in range(5):
        for _ in range(int(count) // 5):
            with contextlib.suppress(ConnectionError):
                refused(connection, message("user", 40))
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (1024 if sys.platform == "darwin" else 1))


if __name__ == "__main__":
    sys.addaudithook(stay_on_this_machine)
    globals()[sys.argv[2]](*sys.argv[3:])
