"""Tell from a field's name whether it holds a credential or personal data."""

# What a name says about its value. Each level includes those before it.
HARMLESS, PERSONAL, SECRET_TEXT, SECRET, SECRET_LINE = range(5)

# Endings of a name once case and separators are dropped: `X-Api-Key`, `openai_api_key` and `apiKey` end in `apikey`.
_ENDINGS = {
    # Their values contain spaces, so in text they run to the end of the line.
    SECRET_LINE: "authorization cookie passphrase mnemonic seedphrase",
    SECRET: """password passwords passwd passwordhash passwordconfirm passwordconfirmation passcode secret secrets
        secretstring secretvalue credential credentials cookies apikey apikeys accesskey secretkey privatekey
        signingkey encryptionkey masterkey accountkey subscriptionkey licensekey authkey appkey clientkey servicekey
        rolekey sshkey keybase clientassertion codeverifier cardnumber creditcard cvv cvc securitycode apitokens
        accesstokens refreshtokens""",
    # A number under such a name is a count or an index.
    SECRET_TEXT: "token bearer jwt amzsignature googsignature",
    PERSONAL: """email emailaddress phone phonenumber mobilenumber iban ipaddress ssn socialsecuritynumber
        passportnumber dateofbirth""",
}
_LEVELS = [(level, tuple(endings.split())) for level, endings in _ENDINGS.items()]
# Too short to be told from the end of an ordinary word, so they must be the name's whole last word.
_WORDS = {"pwd": SECRET, "otp": SECRET, "totp": SECRET, "auth": SECRET_TEXT}
_NAMES = {"pass": SECRET_TEXT, "dbpass": SECRET, "smtppass": SECRET, "pw": SECRET, "pincode": PERSONAL}
# A model's tokens, and cursors.
_OTHER_TOKENS = """bos eos pad unk sep cls mask stop start end first last next new per page pagination continuation
    sync max min input output special cancel cancellation progress"""
_EXCEPTIONS = (*(f"{kind}token" for kind in _OTHER_TOKENS.split()), "microphone", "headphone", "iphone", "smartphone")
_SEPARATORS = str.maketrans("-. ", "___")


def normalize(name: str) -> str:
    """The form in which names are compared."""
    return name.lower().translate(_SEPARATORS).replace("_", "")


def sensitivity(name: str) -> int:
    words = name.lower().translate(_SEPARATORS).rstrip("_0123456789")
    joined = words.replace("_", "")
    # A key that is a sentence is not a field's name.
    if name.count(" ") > 3:
        return HARMLESS
    for level, endings in _LEVELS:
        if joined.endswith(endings):
            return HARMLESS if _is_exception(words) else level
    return _NAMES.get(joined) or _WORDS.get(words.rpartition("_")[2], HARMLESS)


def _is_exception(words: str) -> bool:
    # Whole words only: `backend_token` is no `end_token`.
    parts = words.split("_")
    return parts[-1] in _EXCEPTIONS or "".join(parts[-2:]) in _EXCEPTIONS or parts[-1] == "nextpagetoken"


def is_secret_name(name: str) -> bool:
    return sensitivity(name) >= SECRET_TEXT
