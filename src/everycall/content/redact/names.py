"""Tell from a field's name whether it holds a credential or personal data.

The names include those of gitleaks' `generic-api-key` rule and of detect-secrets' keyword plugin.
"""

from everycall.content.redact import gitleaks

# What a name says about its value. Each level takes less for a secret than the one before.
HARMLESS = 0
PERSONAL = 1
KEY_LIKE = 2  # a secret only if it looks random: `maps_key`, `password_backup`
TOKEN = 3  # a secret unless a model or a lexer could have made it
SECRET_TEXT = 4  # a secret unless it is a number, which is a count or an index
SECRET = 5
SECRET_LINE = 6  # has spaces, so in text it runs to the end of the line
LISTED = 7  # in `redact_fields`


def _levels(groups: dict[int, str]) -> dict[str, int]:
    return {name: level for level, names in groups.items() for name in names.split()}


# Endings of a name once case and separators are dropped: `X-Api-Key`, `openai_api_key` and `apiKey` end in `apikey`.
_ENDINGS = _levels(
    {
        SECRET_LINE: "authorization cookie passphrase mnemonic seedphrase recoveryphrase",
        SECRET: """password passwd passcode secret credential cookies apikey accesskey secretkey privatekey privkey
            keybase clientassertion codeverifier cardnumber creditcard securitycode otpseed otpcode mfaseed mfacode
            backupcode recoverycode securityanswer secretanswer dbpass smtppass keypass storepass requirepass sshpass
            masterauth adminpass rootpass rootpw bindpw cvv cvc ccnum ccnumber cardno cardpin accesscode resetcode
            verificationcode factorcode walletseed apitokens accesstokens refreshtokens authtokens passwort kennwort
            wachtwoord motdepasse contraseña contrasena hasło пароль 密码 密碼 密钥 パスワード 비밀번호""",
        SECRET_TEXT: "token bearer jwt amzsignature googsignature",
        PERSONAL: """email emailaddress phone phonenumber mobilenumber iban ipaddress ssn socialsecuritynumber
            passportnumber dateofbirth""",
    }
)
_ALL_ENDINGS = tuple(sorted(_ENDINGS, key=len, reverse=True))
# Too short to be told from the end of an ordinary word, so they must be a whole word.
_WORDS = _levels(
    {
        SECRET: "pwd pw otp totp psk creds senha",
        SECRET_TEXT: "auth pass",
        KEY_LIKE: "key pat salt pepper csrf xsrf passkey verifier sessionid jsessionid phpsessid",
        PERSONAL: "pincode",
    }
)
_VENDORS = """groq mistral gemini google deepseek together fireworks openrouter replicate voyage pinecone qdrant
    weaviate tavily serper serpapi elevenlabs deepgram langsmith langfuse wandb supabase firebase resend postmark claude
    xai llm"""
_OWNERS = frozenset(f"{gitleaks.VENDORS} {_VENDORS}".split())
# Before `key`, these make it a credential.
_SECRET_KEYS = """signing encryption decryption crypto master account subscription license licence auth app application
    client consumer service role ssh tls ssl rsa aes hmac fernet jwt webhook admin deploy db database shared otp totp"""
_KEY_KINDS = _OWNERS | frozenset(_SECRET_KEYS.split())
# Before the word on the left, these make it something else.
_OTHER_KINDS = {
    word: frozenset(kinds.split())
    for word, kinds in {
        "token": """bos eos pad unk sep cls mask stop start end first last next per page pagination continuation sync
            max min input output special cancel cancellation progress""",
        "key": """cache sort primary foreign partition hash range row object file s idempotency dedup dedupe routing
            public pub publishable site lookup group unique index shard lock message item node task content storage
            metadata by per next start evaluated host socket websocket""",
        "pass": "first second third last next forward backward render one two single multi per boarding test must to",
        "secret": "is has no not",
    }.items()
}
# Before `token`, these say little either way.
_PLAIN_TOKENS = ("", "new", "current", "cur", "prev", "previous", "unexpected", "expected", "invalid", "top", "text")
# After a name, these leave it the same thing: `password_repeat`, `private_key_pem`, `API_KEY_PROD`.
_VARIANTS = """new old current repeat repeated again confirm confirmation retype verify hash hashed digest plain text
    plaintext raw value val str string bytes data pem der json base b hex encoded encrypted enc prod production live
    dev staging test primary secondary m v"""
_SUFFIXES = _OWNERS | frozenset(_VARIANTS.split())
# After a name, these make it a fact about the secret.
_FACTS = """id ids name names type types kind file path dir url uri endpoint arn ref count len length size limit usage
    budget index prefix field label hint policy method mode scheme provider version class error at time ttl
    expiry fingerprint sha regex pattern format algorithm env var"""
_ABOUT = frozenset(_FACTS.split())
# In a query or a form these are credentials too.
PARAMETERS = _levels(
    {
        SECRET: "key sig signature hmac token pass pin sessionid jsessionid phpsessid sessid appid",
        KEY_LIKE: "code ticket session sid",
    }
)
# Every name that is not harmless holds one of these.
STEMS = (*_ENDINGS, *_WORDS)

# For `bytes.translate`: each byte as `a`, `A`, `0` or a space.
CLASSES = b" " * 48 + b"0" * 10 + b" " * 7 + b"A" * 26 + b" " * 6 + b"a" * 26 + b" " * 5 + b"a" * 128
_BETWEEN_NAMES = bytes.maketrans(b"\"'`()[],.:;=%", b" " * 13)
_SEPARATORS = str.maketrans("", "", "-. _")


def normalize(name: str) -> str:
    """The form in which names are compared."""
    return name.lower().translate(_SEPARATORS)


def split_words(name: str) -> list[str]:
    """In lower case and without digits: `AWSSecretKey2` has `aws`, `secret` and `key`."""
    text = name.encode(errors="ignore")
    classes = text.translate(CLASSES).replace(b"0", b" ").replace(b"AAa", b"ABa").replace(b"aA", b"aB")
    spaced = (
        b" " if kind == 32 else b" %c" % byte if kind == 66 else b"%c" % byte
        for byte, kind in zip(text, classes, strict=True)
    )
    return b"".join(spaced).decode().lower().split()


def sensitivity(name: str) -> int:
    # A key that is a sentence is not a field's name.
    if name.count(" ") > 3:
        return HARMLESS
    words = split_words(name)
    if "for" in words[1:]:
        del words[words.index("for", 1) :]
    whole = len(words)
    while len(words) > 1 and words[-1] in _SUFFIXES and not _level(words):
        words.pop()
    if not words or words[-1] in _ABOUT:
        return HARMLESS
    if level := _level(words):
        return HARMLESS if level == PERSONAL and len(words) < whole else level
    return KEY_LIKE if any(_level(words[:end]) >= TOKEN for end in range(1, len(words))) else HARMLESS


def _level(words: list[str]) -> int:
    """By how the name ends."""
    joined, last, kind = "".join(words), words[-1], words[-2] if len(words) > 1 else ""
    if kind in _OTHER_KINDS.get(last, ()) or last in ("microphone", "headphone", "iphone", "smartphone"):
        return HARMLESS
    if last in ("key", "keys") and (kind in _KEY_KINDS or "".join(words[-3:-1]) in _OWNERS):
        return SECRET
    if (last.endswith("key") and last[:-3] in _KEY_KINDS) or (last == "pass" and kind):
        return SECRET
    if last == "token" and kind in _PLAIN_TOKENS:
        return TOKEN
    if last.endswith("token") and last[:-5].removeprefix("next") in _OTHER_KINDS["token"]:
        return HARMLESS
    for form in (joined, joined.removesuffix("s")):
        if form.endswith(_ALL_ENDINGS):
            level = next(_ENDINGS[ending] for ending in _ALL_ENDINGS if form.endswith(ending))
            return level if form == joined or level == SECRET else HARMLESS
    return HARMLESS if joined in ("key", "pat") else _WORDS.get(last) or _WORDS.get(joined, HARMLESS)


def is_secret_name(name: str) -> bool:
    return sensitivity(name) >= TOKEN


def names_secret(text: bytes) -> bool:
    """Whether a statement holds what may be a secret's name."""
    spaced = text[:8192].translate(_BETWEEN_NAMES)
    return any(sensitivity(name) >= KEY_LIKE for name in set(spaced.decode(errors="ignore").split()))
