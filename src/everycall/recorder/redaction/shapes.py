"""The shapes of credentials, card numbers and personal data. Each function reads a short window of text."""

import re

WINDOW = 64

# The prefix of a vendor's key, and the shortest such key.
_KEYS = """sk-:16 sk_:20 rk_live_:20 rk_test_:20 whsec_:24 gsk_:24 xai-:24 pplx-:24 hf_:24 r8_:24 nvapi-:24 csk-:24
    fw_:24 tgp_v1_:24 pcsk_:24 tvly-:24 lsv2_:24 ghp_:24 gho_:24 ghu_:24 ghs_:24 ghr_:24 github_pat_:30 glpat-:24
    xoxb-:20 xoxp-:20 xoxa-:20 xoxs-:20 xoxe-:20 xapp-:20 npm_:36 pypi-AgE:36 dop_v1_:36 shpat_:32 sbp_:36
    sb_secret_:24 dckr_pat_:24 hvs.:24 lin_api_:24 ntn_:36 GOCSPX-:24 ya29.:24 SG.:40 AIza:35 AKIA:20 ASIA:20 eyJ:24"""
KEY_PREFIXES = {prefix.encode(): int(least) for prefix, least in (entry.split(":") for entry in _KEYS.split())}

_END = rb"(?![\w-]|\.\d)"
# Words joined by hyphens or underscores are a name, not a key.
_RANDOM = re.compile(rb"[A-Za-z0-9]{16}|\d[A-Za-z]|[a-z][A-Z]|\d{8}")
_CARD = re.compile(rb"(?:\d{14,16}|\d{4}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))" + _END)
_ISSUERS = {
    14: re.compile(rb"3[068]"),
    15: re.compile(rb"3[47]"),
    16: re.compile(rb"4|5[1-5]|2(?:2[2-9]|[3-6]|7[0-2])|35|6(?:011|[245])"),
}
_OCTET = rb"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_GROUP = rb"[0-9A-Fa-f]{1,4}"
_PERSONAL = re.compile(
    rb"(?:\+\d(?:[ .()-]{0,2}\d){7,14}"
    rb"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
    rb"|0[1-9]\d{0,3}[ /-]\d{3,4}[ -]?\d{3,4}|0[1-9](?:[ .]\d\d){4}"
    rb"|\d{3}-\d\d-\d{4}"
    rb"|(?:%(octet)s\.){3}%(octet)s"
    rb"|(?:%(group)s:){7}%(group)s"
    rb"|(?=[A-Fa-f:]{0,8}\d)(?:%(group)s:){1,6}(?::%(group)s){1,6}"
    rb")%(end)s" % {b"octet": _OCTET, b"group": _GROUP, b"end": _END}
)
_IBAN = re.compile(rb"[A-Z]{2}\d\d(?: ?[A-Z0-9]){11,30}")


def is_key(window: bytes, prefix: bytes, length: int) -> bool:
    """Whether a word of this `length` that starts with a vendor's prefix is one of its keys."""
    if length < KEY_PREFIXES[prefix]:
        return False
    if prefix in (b"AKIA", b"ASIA"):
        return length == 20 and window[:20].isupper()
    if prefix == b"AIza":
        return length < WINDOW
    return _RANDOM.search(window, len(prefix), length) is not None


def card_length(window: bytes) -> int:
    """How many bytes at the start are a payment card's number."""
    if not (match := _CARD.match(window)):
        return 0
    digits = match[0].translate(None, b" -")
    doubled = digits[-2::-2].translate(bytes.maketrans(b"0123456789", b"0246813579"))
    checksum = sum(doubled) + sum(digits[::-2]) - len(digits) * ord("0")
    return match.end() if checksum % 10 == 0 and _ISSUERS[len(digits)].match(digits) else 0


def personal_length(window: bytes) -> int:
    """How many bytes at the start are a phone number, an IP address, a US social security number or an IBAN."""
    if match := _PERSONAL.match(window):
        return match.end()
    if match := _IBAN.match(window):
        # The match may have run on into the next word.
        for end in range(match.end(), 14, -1):
            if not window[end : end + 1].isalnum() and _is_iban(window[:end].replace(b" ", b"").decode()):
                return len(window[:end].rstrip())
    return 0


def _is_iban(text: str) -> bool:
    return int("".join(str(int(character, 36)) for character in text[4:] + text[:4])) % 97 == 1
