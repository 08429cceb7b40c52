"""Seeded secrets, each under a telling name or in a known shape, in the places where programs hold them."""

import base64
import json
import random
import re
import string
import urllib.parse
import uuid

ALPHANUMERIC = string.ascii_letters + string.digits
PASSWORD_NAMES = """password,db password,user pwd,redis pass,admin passwd,password new,password repeat,passphrase,
    smtp password prod,password 2,keystore password"""
KEY_NAMES = """api key,x api key,azure open ai key,stripe key,sendgrid key,maps key,client secret,secret key base,token,
    access token,github token,refresh token,private key pem,aws secret access key,totp seed,otp secret base32,
    api key prod,webhook secret,signing key,auth token,api key openai,hmac key,credentials,backup codes"""
# NAME and VALUE are filled in.
QUOTED = r"""
NAME="VALUE"
export NAME='VALUE'
[db]¶NAME = "VALUE"¶port = 5432
db:¶  NAME: "VALUE"¶  port: 5432
{"user": "ada", "NAME": "VALUE"}
{'NAME': 'VALUE', 'n': 1}
client = Client(host, NAME="VALUE")
    NAME: str = "VALUE"
const options = { NAME: 'VALUE', retries: 3 };
NAME := "VALUE"
var NAME string = "VALUE"
let NAME: &str = "VALUE";
private static final String NAME = "VALUE";
$config = ['NAME' => 'VALUE'];
os.environ["NAME"] = "VALUE"
os.getenv("NAME", "VALUE")
if NAME == "VALUE":
<db NAME="VALUE" port="5432"/>
<add key="NAME" value="VALUE" />
[{"name": "NAME", "value": "VALUE"}]
deploy --NAME 'VALUE' --force
UPDATE users SET NAME = 'VALUE' WHERE id = 1
INSERT INTO users (id, name, NAME) VALUES (1, 'ada, b', 'VALUE')
[SQL: INSERT INTO users (name, NAME) VALUES (?, ?)]¶[parameters: ('ada', 'VALUE')]
[SQL: UPDATE users SET NAME=%(NAME)s]¶[parameters: {'NAME': 'VALUE'}]
(1062, "Duplicate entry 'VALUE' for key 'users.NAME'")
1 validation error for User¶NAME¶  String is too short [type=too_short, input_value='VALUE', input_type=str]
<QueryDict: {'NAME': ['VALUE']}>
"""
BARE = """
DEBUG=1¶NAME=VALUE¶PORT=80
[db]¶NAME = VALUE¶port = 5432
db:¶  NAME: VALUE¶  port: 5432
db:¶  NAME: |¶    VALUE¶  port: 5432
env:¶  - name: NAME¶    value: VALUE
<db><NAME>VALUE</NAME></db>
docker run -e NAME=VALUE image
deploy --NAME=VALUE --force
deploy --NAME VALUE --force
curl -H "NAME: VALUE" https://example.com
GET / HTTP/1.1¶NAME: VALUE¶Host: example.com
host=db NAME=VALUE dbname=shop
Server=db;NAME=VALUE;Timeout=5
ошибка входа, NAME: VALUE
连接失败 NAME=VALUE，请重试
DETAIL:  Key (NAME)=(VALUE) already exists.
"""  # noqa: RUF001
NAMELESS = """
postgresql+psycopg://app:VALUE@db:5432/shop
redis://:VALUE@cache/0
app:VALUE@tcp(db:3306)/shop
jdbc:oracle:thin:app/VALUE@db:1521:shop
https://example.com/v1?alt=sse&key=VALUE
https://example.com/blob?sv=2024&sig=VALUE
curl -s -u ada:VALUE https://example.com
mysql -u root -pVALUE shop
redis-cli -h cache -a VALUE ping
Authorization: Bearer VALUE
Cookie: theme=dark; id=VALUE
CREATE USER ada IDENTIFIED BY 'VALUE';
ALTER ROLE ada WITH PASSWORD 'VALUE';
machine example.com login ada password VALUE
source.setPassword("VALUE");
DETAIL:  Failing row contains (1, null, VALUE).
пароль: VALUE
数据库密码：VALUE
contraseña=VALUE
"""  # noqa: RUF001
# Each vendor's prefix, and how many characters follow.
SHAPES = """sk-proj-:120 sk-ant-api03-:95 sk_live_:24 rk_prod_:30 ghp_:36 github_pat_:82 glpat-:20 glrt-:20 AIza:35
    hf_:34 gsk_:52 xai-:80 npm_:36 dp.pt.:43 pscale_pw_:43 glc_:64 ABSK:120 sq0atp-:22 fo1_:43 pnu_:36 LTAI:20
    123456789:AA:33 eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.:43 https://hooks.slack.com/services/T0/B0/:24"""


def _name(rng, names):
    words = rng.choice(names.split(",")).split()
    camel = words[0] + "".join(map(str.title, words[1:]))
    return rng.choice(["_".join(words), "_".join(words).upper(), "-".join(words), camel, camel[0].upper() + camel[1:]])


def _text(rng, alphabet, length):
    return "".join(rng.choices(alphabet, k=length))


def _key(rng):
    encoded = rng.choice([base64.b64encode, base64.urlsafe_b64encode, base64.b32encode])(rng.randbytes(30)).decode()
    identifier = str(uuid.UUID(int=rng.getrandbits(128)))
    return rng.choice([encoded, identifier, rng.randbytes(16).hex(), _text(rng, ALPHANUMERIC, rng.randint(20, 64))])


def _password(rng):
    word = rng.choice(["hunter", "Summer", "tr0ub4dor", "P@ssw0rd", "correct-horse"]) + str(rng.randrange(10, 10_000))
    return rng.choice([word, word + "!", _text(rng, ALPHANUMERIC + "!#$%&*+-.@^_~", 15) + "7", _key(rng)])


def planted(seed, count):
    """Pairs of a secret and a value that holds it."""
    rng = random.Random(seed)
    for _ in range(count):
        name, secret = rng.choice([(_name(rng, PASSWORD_NAMES), _password(rng)), (_name(rng, KEY_NAMES), _key(rng))])
        kind = rng.random()
        if kind < 0.1:
            url = urllib.parse.urlparse(f"https://ada:{urllib.parse.quote(secret, safe='')}@example.com/")
            forms = [{name: secret}, {f"user[{name}]": secret}, [(name, secret)], {"name": name, "value": secret}]
            yield secret, rng.choice([*forms, url, {"loc": ["body", name], "msg": "Too short", "input": secret}])
            continue
        if kind < 0.2:
            prefix, _, length = rng.choice(SHAPES.split()).rpartition(":")
            secret = _text(rng, ALPHANUMERIC, int(length))
            text = f"refused {prefix}{secret}."
        else:
            places = QUOTED if kind < 0.55 else BARE if kind < 0.85 else NAMELESS
            place = rng.choice(places.strip("\n").split("\n"))
            if "://" in place:
                secret = urllib.parse.quote(secret, safe="") if places is NAMELESS else secret
            name = name.replace("-", "_") if "users" in place else name
            text = place.replace("¶", "\n").replace("NAME", name)
            text = re.sub(r"VALUE(?!S)", secret, text)
        yield secret, rng.choice([text, f"Look at this:\n{text}\nWhy?", json.dumps({"text": text}, ensure_ascii=False)])
