import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from provider import Answer

KEY = "plain-words-that-no-filter-knows"
SOURCE = """
generator target {
  output_type "python/pydantic"
  output_dir "../"
  version "VERSION"
  default_client_mode sync
}

retry_policy Once {
  max_retries 1
  strategy {
    type constant_delay
    delay_ms 1
  }
}

client<llm> Main {
  provider openai
  retry_policy Once
  options {
    model "m"
    base_url env.OPENAI_BASE_URL
    api_key env.MODEL_PASS
  }
}

client<llm> Spare {
  provider anthropic
  options {
    model "spare"
    base_url env.PROVIDER_URL
    api_key env.MODEL_PASS
  }
}

client<llm> Either {
  provider fallback
  options {
    strategy [Main, Spare]
  }
}

class Person {
  name string
  age int
}

// function Extract(old: int) -> int { }
function Extract(text: string, hint: Person?) -> Person {
  client Main
  prompt #"Who is this? } // {{ text }} {{ ctx.output_format }}"#
}

function Greet(name: string) -> string {
  client Either
  prompt #"Greet {{ name }}"#
}
""".replace("VERSION", version("baml-py"))
IMPORTS = """
        import baml_py.errors
        from baml_client import b, types
        from baml_client.async_client import b as ab
"""
ADA = {"name": "Ada", "age": 36}
PERSON, OUTAGE, NONSENSE = Answer(json.dumps(ADA)), Answer(status=500), Answer("No idea")
WAYS = {
    "sync": ("b.Extract(*args)", "call"),
    "async": ("await ab.Extract(*args)", "call"),
    "task": ("(await asyncio.gather(ab.Extract(*args)))[0]", "spawn"),
    "sync stream": ("b.stream.Extract(*args).get_final_response()", "spawn"),
    "async stream": ("await ab.stream.Extract(*args).get_final_response()", "spawn"),
    "sync stream, read first": ("(list(s := b.stream.Extract(*args)), s.get_final_response())[1]", "spawn"),
    "async stream, read first": ("await read(ab.stream.Extract(*args))", "spawn"),
    "on_tick": ("await ab.Extract(*args, baml_options={'on_tick': lambda *_: None})", "spawn"),
}


def generate(folder, source):
    (folder / "baml_src").mkdir(exist_ok=True)
    (folder / "baml_src/main.baml").write_text(source)
    command = [Path(sys.executable).with_name("baml-cli"), "generate", "--no-version-check"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    generate(folder := tmp_path_factory.mktemp("baml"), SOURCE)
    return folder


@pytest.fixture(autouse=True)
def client(generated, project):
    shutil.copytree(generated, project.root, dirs_exist_ok=True)
    project.env |= {"MODEL_PASS": KEY, "BAML_LOG": "off"}


@pytest.mark.parametrize("way", WAYS)
def test_a_function_is_an_llm_call_with_its_attempts_and_errors(converse, way):
    expression, edge = WAYS[way]
    app = converse(
        f"""{IMPORTS}
        @everycall.ignore
        async def read(stream):
            async for _ in stream:
                pass
            return await stream.get_final_response()

        @everycall.entrypoint
        async def ask(*args):
            return {expression}

        assert asyncio.run(ask("good", types.Person(name="Bo", age=1))) == types.Person(name="Ada", age=36)
        for text in ("garbled", "down"):
            try:
                asyncio.run(ask(text))
            except baml_py.errors.BamlError:
                pass
        """,
        *(OUTAGE, PERSON, NONSENSE, OUTAGE),
    )
    assert app.sql("""
        SELECT path, edge_kind, args, "return", status, error_type, llm_calls, retries, provider_errors, parse_errors,
               input_tokens
        FROM retained_calls JOIN calling_contexts USING (run_id, node_id) JOIN llm_usage USING (run_id, node_id)
        ORDER BY started_at
    """) == [
        ("app.ask > Extract", edge, {"text": text, "hint": hint}, *rest)
        for text, hint, *rest in [
            ("good", {"name": "Bo", "age": 1}, ADA, "succeeded", None, 1, 1, 1, 0, 100),
            ("garbled", None, None, "failed", "BamlValidationError", 1, 0, 0, 1, 100),
            ("down", None, None, "failed", "BamlClientHttpError", 1, 1, 2, 0, None),
        ]
    ]
    assert app.sql("""
        SELECT step, attempt, status, http_status, response['choices'][0]['message']['content']
        FROM model_requests ORDER BY started_at LIMIT 2
    """) == [(1, 1, "provider_error", 500, None), (1, 2, "succeeded", 200, PERSON.text)]
    assert app.sql("SELECT throw_fqn, handled, len(terminal_call_ids) FROM errors") == [("Extract", False, 2)] * 2
    assert app.sql("SELECT DISTINCT evidence_state FROM runs") == [("ready",)]
    assert app.sql("SELECT kind FROM evidence_issues") == []


def test_a_fallback_to_another_provider_is_the_next_step_and_no_key_is_stored(converse, provider):
    app = converse(
        f"""{IMPORTS}
        b.Greet("Ada", baml_options={{"env": {{"MODEL_PASS": os.environ["MODEL_PASS"]}}}})
        b.Extract("Ada", baml_options={{"env": {{"MODEL_PASS": os.environ["MODEL_PASS"]}}}})
        """,
        *(OUTAGE, OUTAGE, Answer("Hello"), OUTAGE),
        exit_code=1,
    )
    assert app.sql("SELECT provider, model, step, attempt, status FROM model_requests ORDER BY started_at LIMIT 3") == [
        ("openai", "m", 1, 1, "provider_error"),
        ("openai", "m", 1, 2, "provider_error"),
        ("anthropic", "spare", 2, 1, "succeeded"),
    ]
    assert all(KEY in str(exchange.request_headers) for exchange in provider.exchanges)
    for table in ("retained_calls", "model_requests", "errors", "runs"):
        assert KEY not in str(app.query(f"SELECT * FROM {table}").rows)


def test_the_program_sees_the_same_collectors_results_and_traceback(converse, provider):
    answers = (PERSON, PERSON, NONSENSE)
    app = converse(
        f"""{IMPORTS}
        mine = [baml_py.Collector("mine")]
        watched = b.with_options(collector=mine)
        print(repr(watched.Extract("a")), type(stream := watched.stream.Extract("b")), stream.get_final_response())
        print(len(mine), len(mine[0].logs), mine[0].usage)
        watched.Extract("c")
        """,
        *answers,
        exit_code=1,
    )
    recorded = app.last
    provider.play(*answers)
    plain = app.call(sys.executable, str(app.root / "app.py"))
    assert (recorded.stdout, recorded.stderr) == (plain.stdout, plain.stderr)
    assert "1 2 Usage(input_tokens=200" in plain.stdout


def test_calls_that_are_cancelled_refused_or_never_finished(converse):
    app = converse(
        f"""{IMPORTS}
        import contextlib, socket

        async def impatient(call):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(call, 1)

        list(b.stream.Extract("only read"))
        b.stream.Extract("never started")
        asyncio.run(impatient(ab.Extract("slow")))
        asyncio.run(impatient(ab.stream.Extract("slow stream").get_final_response()))
        with contextlib.suppress(baml_py.errors.BamlAbortError):
            b.Extract("aborted", baml_options={{"abort_controller": baml_py.AbortController(timeout_ms=1000)}})
        for call in (b.Extract, lambda text: b.stream.Extract(text).get_final_response()):
            with contextlib.suppress(baml_py.errors.BamlInvalidArgumentError):
                call(7)
        with socket.socket() as deaf, contextlib.suppress(baml_py.errors.BamlClientError):
            deaf.bind(("127.0.0.1", 0))
            os.environ["OPENAI_BASE_URL"] = "http://%s:%d/v1" % deaf.getsockname()
            b.Extract("unreachable")
        """,
        *(PERSON, Answer(delay=20)),
    )
    assert app.sql("""
        SELECT args['text'], kept.status, "return", request.status, http_status
        FROM retained_calls kept LEFT JOIN model_requests request USING (run_id, call_id)
        WHERE fqn = 'Extract' ORDER BY kept.started_at
    """) == [
        ("only read", "succeeded", ADA, "succeeded", 200),
        ("slow", "cancelled", None, "cancelled", None),
        ("slow stream", "cancelled", None, "cancelled", None),
        ("aborted", "failed", None, "cancelled", None),
        *[(7, "failed", None, None, None)] * 2,
        *[("unreachable", "failed", None, "provider_error", None)] * 2,
    ]
    assert app.sql("SELECT count(*) FROM model_requests WHERE status = 'cancelled' AND duration_ns > 1000000") == [(3,)]


def test_time_in_a_call_is_its_own_waiting(converse):
    app = converse(
        f"{IMPORTS}\n        b.Greet('a'), asyncio.run(ab.Greet('b'))", Answer(delay=0.2), capture_values=False
    )
    assert (
        app.sql("""
        SELECT await_ns >= 200000000, inclusive_ns = self_ns + await_ns + direct_child_ns, args_state
        FROM calling_contexts JOIN retained_calls USING (run_id, node_id) WHERE calling_contexts.fqn = 'Greet'
    """)
        == [(True, True, "not_captured")] * 2
    )


def test_an_edit_changes_the_revision_and_the_hash_of_that_function_alone(converse, project):
    def described(source):
        generate(project.root, source)
        converse(f"{IMPORTS}\n        b.Extract('a'), b.Greet('b')", PERSON)
        return project.sql("""
            SELECT local_definition_hash, revision_id, source_path, source_start, source_end FROM functions
            WHERE kind = 'baml' AND revision_id = (SELECT revision_id FROM runs ORDER BY started_at DESC LIMIT 1)
            ORDER BY fqn
        """)

    extract, greet = described(SOURCE)
    assert greet[2] == "baml_src/main.baml"
    assert SOURCE[greet[3] : greet[4]] == SOURCE[SOURCE.index("function Greet") :].strip()
    edited = SOURCE.replace("// {{ text }}", "// Text: {{ text }}").replace("client Either", "  client Either // why")
    new_extract, new_greet = described(edited)
    assert (new_extract[0] == extract[0], new_greet[0] == greet[0], new_greet[1] == greet[1]) == (False, True, False)


CLIENTS = {
    "anthropic": ("anthropic", {"base_url": "URL", "api_key": KEY}),
    "google-ai": ("gemini", {"base_url": "URL/v1beta", "api_key": KEY}),
    "openai-responses": ("openai", {"base_url": "URL/v1", "api_key": KEY}),
    "aws-bedrock": (
        "bedrock",
        {"endpoint_url": "URL", "region": "us-east-1", "access_key_id": "none", "secret_access_key": KEY},
    ),
}


@pytest.mark.parametrize("kind", CLIENTS)
def test_other_providers_whole_and_streamed(converse, provider, kind):
    name, options = CLIENTS[kind]
    options = {key: value.replace("URL", provider.url) for key, value in options.items()} | {"model": "m"}
    app = converse(
        f"""{IMPORTS}
        registry = baml_py.ClientRegistry()
        registry.add_llm_client("Other", {kind!r}, {options!r})
        registry.set_primary("Other")
        other = b.with_options(client_registry=registry)
        assert other.Greet("a") == other.stream.Greet("b").get_final_response()
    """,
        Answer('"Hi"\\\n\u200b Tromsø'),
    )
    [(whole,), (streamed,)] = app.sql(
        "SELECT value_text(response) LIKE :text FROM model_requests", text='%"Hi"_\n\u200b Tromsø%'
    )
    assert whole is streamed is True
    assert app.sql("""
        SELECT provider, model, streamed, status, input_tokens, output_tokens FROM model_requests ORDER BY started_at
    """) == [(name, "m", streamed, "succeeded", 100, 12) for streamed in (False, True)]
    assert app.sql("SELECT kind, reason FROM evidence_issues") == []
