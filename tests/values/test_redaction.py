import base64
import json
import random
import string
import subprocess
import urllib.parse
from pathlib import Path

import pytest
from planted_secrets import planted

REDACTED = {"$unavailable": "redacted"}
# Put together here, so that no scanner takes this file for a leak.
RANDOM = "Zq7x" * 9
KEYS = [prefix + RANDOM for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "ghp_", "xoxb-", "hf_", "AIza", "sk_live_")]
KEYS += ["AKIA" + "ZQ7X" * 4, f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{RANDOM}"]
SECRET_NAMES = """password Password2 db_pwd X-Api-Key apiKey OPENAI_API_KEY Authorization set-cookie backend_token
    refreshToken client_secret aws_secret_access_key private_key credentials card_number cvv auth AZURE_OPENAI_KEY
    stripe_key REDIS_PASS userPwd password_new private_key_pem user[password] totp_seed backup_codes
    top_secret resume_token cardcvv userjwt rootpw verification_code"""

# `«...»` marks what must go. All the rest must stay.
SECRET_TEXTS = [
    *(f"refused key «{key}»." for key in KEYS),
    f"first\\n«{KEYS[0]}»",
    f"x%20«{KEYS[0]}»",
    f"my_«{KEYS[3]}»",
    "postgres://«app:hunter2»@db:5432/shop",
    "redis://«:hun/ter#2»@cache/0",
    "amqp://«me@corp.example:p@ss»@queue",
    "https://api.example/v1?key=«abc123»&alt=sse",
    "https://api.example/v1?page=2&access_token=«abc123»#top",
    "https://bucket.example/a?X-Amz-Signature=«0f3a»&X-Amz-Expires=60",
    "next=%2Fa%3Fapi_key%3D«abc123» then",
    f"https://hooks.slack.com/«services/T0/B0/{RANDOM}» failed",
    "Authorization: «Bearer abc123»\r\nAccept: */*",
    "curl -H 'Authorization: «Basic dXNlcjpwdw==»' host",
    "sent Bearer «abcDEF123456» twice",
    "Cookie: «a=1; sid=2»\nHost: h",
    "OPENAI_API_KEY=«abc123»\nDEBUG=1",
    "Server=db;Password=«p,w;1»;Timeout=5",
    "db:\n  password: «correct horse battery»\n  port: 5432",
    "login failed, password: «hunter2»",
    "mysql --password «hunter2» --host db",
    "<password>«correct horse»</password>",
    '{"user": "ada", "password": "«correct \\"horse\\\\»", "n": 1}',
    '{"arguments": "{\\"apiKey\\": \\"«a \\\\\\"b»\\", \\"n\\": 1}"}',
    '{"password": «123456», "n": 1}',
    '{"credentials": «{"a": "}x}", "b": [1]}», "n": 1}',
    "{'client_secret': '«abc»', 'n': 1}",
    "[(b'x-api-key', b'«abc»'), (b'host', b'h')]",
    '[["Authorization", "«abc»"], ["cookie", "«abc123»"]] {"required": ["password", "user"]}',
    "Command '['mysql', '--password', '«abc»']' returned non-zero exit status 1.",
    '{"password":\n  "«abc»"} secret = r"«abc»" `TOKEN=«abc»`',
    "Client(api_key='«abc»', max_tokens=5)",
    "os.environ['DB_PASSWORD'] = '«abc»'",
    "a\n«-----BEGIN RSA PRIVATE KEY-----\nMIIE\nabc\n-----END RSA PRIVATE KEY-----»\nb",
    "paid with «4111 1111 1111 1111» and «378282246310005».",
]
HARMLESS_TEXTS = [
    '{"max_tokens": 50, "author": "Ada", "total_tokens": 12, "token": 5, "password": null}',
    "max_tokens=50 prompt_tokens: 12 next_page_token=abc123 eos_token='</s>'",
    "The secret: be kind to people. A token: the smallest unit of text.",
    "Reset your password, then ask the bearer of the message about Basic Authentication.",
    "Bearer authentication is a basic requirement",
    "task-0123456789abcdef0123 risk-assessment-2027-01-02 sk-learn-is-a-library-for-models",
    "at 1798867959123 or 1798867959123456 or 2027-01-02T05:32:39.411111111111111Z",
    "id 4111111111111112, 0.4111111111111111, 41111111-1111-1111-1111-111111111111",
    "chatcmpl-9aBcD3fGh1jKlMn0pQrStUvWxYz call_Zq7xZq7xZq7xZq7x 5d41402abc4b2a76b9719d911017c592",
    "https://example.com:8080/@ada?page=2&author=ada@example.com",
    "def login(password: str, token=None): api_key = os.environ['KEY']",
    "api_key = request.query_params.get(name); connect(password=self.password)",
    "if password == other: pass",
    "-----BEGIN CERTIFICATE-----\nMIIE\n-----END CERTIFICATE-----",
]
PERSONAL_TEXTS = [
    "write to «ada.l+x@mail.example.org», or «zoë@example.com».",
    "call «+44 20 7946 0958» or «(415) 555-0132» or «415-555-0132»",
    "pay «DE89 3704 0044 0532 0130 00» NOW or «GB82WEST12345698765432»",
    "from «203.0.113.7»:80 and «2001:db8::8a2e:370:7334»",
    "version 1.2.3 at 12:30:45 on 2027-01-02, 1234567890 tokens, numpy@1.26 and a::b",
]


def unmarked(text):
    return text.replace("«", "").replace("»", "")


def scrubbed(text):
    first, *rest = text.split("«")
    return first + "".join("[redacted]" + part.partition("»")[2] for part in rest)


@pytest.mark.parametrize("text", SECRET_TEXTS + HARMLESS_TEXTS)
def test_secrets_go_and_the_rest_stays(through, text):
    assert through.encoder.scrub(unmarked(text)) == scrubbed(text)
    expected = {"$redacted": scrubbed(text)} if "«" in text else text
    assert through([unmarked(text)]) == through.wire(json.dumps([unmarked(text)]).encode()) == [expected]
    assert through.state == ("redacted" if "«" in text else "available")


def cases(name):
    """One on each line, with `¶` for a line break."""
    return Path(__file__).with_name(name).read_text().splitlines()


def test_code_and_prose_stay_whole(through):
    texts = [case.replace("¶", "\n") for case in cases("ordinary_lines.txt")]
    assert [through.encoder.scrub(text) for text in texts] == texts
    assert through("\n".join(texts)) == "\n".join(texts)


def test_a_secret_goes_and_the_next_line_stays(through):
    for case in cases("secret_lines.txt"):
        clean = through.encoder.scrub(case.replace("¶", "\n") + "\nthe next line")
        assert "SECRET" not in clean
        assert clean.endswith("\nthe next line")


def test_no_generated_secret_is_stored(through):
    assert [value for secret, value in planted(1, 3000) if secret in str(through(value))] == []


def test_a_parsed_url_keeps_its_host(through):
    url = through(urllib.parse.urlsplit("postgresql://app:hunter@db/shop?key=abc&page=2"))
    assert url["netloc"] == {"$redacted": "[redacted]@db"}
    assert url["query"] == {"$redacted": "key=[redacted]&page=2"}


def test_a_doubtful_name_hides_only_what_looks_generated(through):
    value = {"token": "Hello", "maps_key": "north", "cache_key": RANDOM, "events": [{"token": {"text": " a", "id": 1}}]}
    assert through(value) == value
    for name in ("token", "maps_key", "password_backup"):
        assert through({name: RANDOM}) == through({name: [RANDOM]}) == {name: REDACTED}


def test_a_word_under_token_stays_only_in_what_may_be_a_stream(through):
    events = [{"token": "however"}, {"type": "token", "token": "weather", "index": 3}]
    assert through(events) == events
    assert [through.wire(json.dumps(event).encode()) for event in events] == events
    assert through({"token": "swordfish"}) == {"token": REDACTED}
    for account in ({"user": "ada", "token": "swordfish"}, {"token": "swordfish", "host": "db"}):
        assert through([account]) == through.wire(json.dumps([account]).encode()) == [account | {"token": REDACTED}]


@pytest.mark.parametrize(
    "command", ["mysql -uroot -pswordfish shop", "curl -s -u ada:swordfish host", "docker login -p swordfish host"]
)
def test_a_failed_commands_password_goes(through, command):
    error = through(subprocess.CalledProcessError(1, command.split()))
    assert "swordfish" not in str(error) + str(through.wire(json.dumps(command.split()).encode()))
    assert error["attributes"]["cmd"] == [REDACTED if "swordfish" in word else word for word in command.split()]
    assert command.split()[-1] in error["message"]["$redacted"]


def test_other_commands_options_stay(through):
    assert through(["mysql", "-pswordfish", 1]) == ["mysql", REDACTED, 1]
    for command in ("mkdir -p build", "docker run -p 80:80 -u 1:1 app", "find . -print", "cp -a mysql/ copy"):
        assert through([command, command.split(), str(command.split())]) == [
            command,
            command.split(),
            str(command.split()),
        ]


def test_a_tools_schema_stays_whole(through):
    schema = {"properties": {"password": {"type": "string", "description": "Theirs"}, "api_key": {"$ref": "#/key"}}}
    assert through(schema) == through.wire(json.dumps(schema).encode()) == schema
    assert through({"password": {"type": "string", "default": "abc"}}) == {"password": REDACTED}


@pytest.mark.parametrize("statement", ["(name, password) VALUES (:name, :password)", "(name) VALUES (:name)"])
def test_a_database_errors_parameters_go_if_one_may_be_secret(through, statement):
    sqlalchemy = pytest.importorskip("sqlalchemy")
    engine = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection, pytest.raises(sqlalchemy.exc.OperationalError) as caught:
        connection.execute(sqlalchemy.text(f"INSERT INTO users {statement}"), {"name": "ada", "password": "hunter"})
    error = str(through(caught.value))
    assert "hunter" not in error
    assert "INSERT INTO users (name" in error
    assert ("'ada'" in error) == ("password" not in statement)


@pytest.mark.parametrize("text", PERSONAL_TEXTS)
def test_personal_data_goes_only_when_asked(pipeline, text):
    assert pipeline(redact="pii").encoder.scrub(unmarked(text)) == scrubbed(text)
    assert pipeline()(unmarked(text)) == unmarked(text)


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_secret_name_hides_its_value(through, name):
    assert through({name: "abc", "n": 1}) == {name: REDACTED, "n": 1}
    assert through({name: {"deep": ["abc"]}}) == {name: REDACTED}
    assert through({name: None}) == {name: None}
    assert through([(name, "abc"), ("host", "h")]) == [[name, REDACTED], ["host", "h"]]
    assert through([(name.encode(), b"abc")]) == [[{"$utf8": name}, REDACTED]]
    assert through({"name": name, "value": "abc"}) == {"name": name, "value": REDACTED}
    assert through({1: 2, name: "abc"}) == {"$map": [[1, 2], [name, REDACTED]]}
    assert through(["run", f"--{name}", "abc", "x"]) == ["run", f"--{name}", REDACTED, "x"]
    assert b"abc" not in b"".join(through.nodes.values())


def test_names_in_other_scripts(through):
    assert through({"ПАРОЛЬ": "abc", "数据库密码": "abc"}) == {"ПАРОЛЬ": REDACTED, "数据库密码": REDACTED}


def test_harmless_names_keep_their_values(through):
    names = "max_tokens author tokens token_count key id session_id eos_token nextPageToken secretary bypass passed"
    names += " cache_key sortKey primary_key api_key_id password_length token_type secret_name first_pass compass"
    value = dict.fromkeys(names.split(), "abc") | {"token": 7, "required": ["password", "user"]}
    value["logprobs"] = [{"token": "Hi", "logprob": -0.1}]
    assert through(value) == value
    assert through.state == "available"


def test_a_key_that_is_a_secret_is_dropped(through):
    assert through({KEYS[0]: "tenant", "n": 1}) == {"n": 1, "$more": REDACTED}


def test_secrets_in_bytes(through):
    assert through(b"password=abc") == {"$redacted": "password=[redacted]"}
    assert through(b"\xff " + KEYS[0].encode()) == REDACTED


def test_an_image_is_never_mistaken_for_a_secret(through):
    image = "data:image/png;base64," + base64.b64encode(bytes(3000)).decode() + "/AKIA" + "ZQ7X" * 4 + "/AA"
    assert through(image) == image


def test_redact_fields(pipeline):
    through = pipeline(redact_fields=["home_address"])
    assert through({"homeAddress": 12, "note": '{"home_address": "1 Elm St"}'}) == {
        "homeAddress": REDACTED,
        "note": {"$redacted": '{"home_address": "[redacted]"}'},
    }
    assert through.encoder.scrub("1 Elm St", "home_address") == "[redacted]"


def test_strict_keeps_only_inert_fields(pipeline):
    through = pipeline(redact="strict", inert_fields=["role", "tags", "plan", "password"])
    value = {
        "messages": [{"role": "user", "content": "private " * 100}, "private"],
        "tags": ["a", "ada@example.com"],
        "plan": {"private": "private"},
        "password": "private",
        "private": {"n": 1},
    }
    assert through(value) == {
        "messages": [{"role": "user", "$more": REDACTED}, REDACTED],
        "tags": ["a", {"$redacted": "[redacted]"}],
        "$more": REDACTED,
    }
    assert through("private") == through({"private": 1}) == through.wire(b"private") == REDACTED
    assert through.state == "redacted"
    assert through(KeyError("private")) == {"type": "KeyError", "$more": REDACTED}
    cycle = {}
    cycle["private"] = cycle
    assert through(cycle) == REDACTED
    assert b"private" not in b"".join(through.nodes.values())
    assert [through.encoder.scrub("pro", name) for name in ("plan", "other")] == ["pro", "[redacted]"]


def test_a_cut_never_leaves_the_start_of_a_secret(pipeline):
    through = pipeline(max_value_size=2000)
    for secret in (KEYS[0], "postgres://app:Zq7xZq7x@db", "4111 1111 1111 1111", '"password": "a Zq7x b"'):
        for padding in range(440, 510):
            shown = through("w " * (padding // 2) + " " * (padding % 2) + secret + " end" * 1000)["$truncated"]
            assert "Zq" not in shown
            assert "4111" not in shown


def test_no_node_holds_a_planted_secret(through):
    rng = random.Random(5)
    for _ in range(1500):
        secret = "Qz9" + "".join(rng.choices(string.ascii_letters + string.digits, k=30))
        value = rng.choice(
            [f"sk-{secret}", {"password": secret}, f"https://u:{secret}@h/", f"/a?token={secret}", f"Bearer {secret}"]
        )
        for _ in range(rng.randrange(5)):
            filler = " ".join(rng.choices(HARMLESS_TEXTS, k=rng.randrange(3)))
            wrappers = [[filler, value], {"a": value, "b": filler}, json.dumps(value), f"{filler}\n{value}\n{filler}"]
            value = rng.choice(wrappers)
        through(value)
        assert through.state == "redacted", value
        through.wire(json.dumps(value).encode())
        assert not any(secret.encode() in node for node in through.nodes.values()), value


@pytest.mark.parametrize("mode", ["secrets", "pii"])
def test_repetitive_text_is_filtered_in_linear_time(pipeline, mode):
    """A quadratic rule would need minutes for each of these."""
    scrub = pipeline(redact=mode).encoder.scrub
    units = ["a", "sk-", "eyJ.", "a://", "a://b:c", "a@", "a+", "\\", "a\\", "password=", 'token":"', "secret=["]
    units += ["4111 ", "1.", "a:", "Bearer ", "basic/", "-----BEGIN PRIVATE KEY", "token=1;", "a ", "é", "secret: a "]
    units += ["curl -u ", "(pwd) VALUES (", "[parameters: (", "a:b@", "pwd: |\n", "pwd='''", '"pwd":[', "pwd is "]
    units += ["name=pwd ", "pwd=a.b ", "密码:", "SK-", "form-data; name=pwd ", "API key is ", '{"token": "swordfish", ']
    for unit in units:
        text = unit * (200_000 // len(unit))
        assert len(scrub(text)) <= 3 * len(text)
