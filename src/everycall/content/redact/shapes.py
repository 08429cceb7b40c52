"""The shapes of credentials, card numbers and personal data. Each function reads a short window of text."""

import functools
import re

from everycall.content.redact import gitleaks

WINDOW = 64
# Compiling every pattern would add milliseconds to each program's start, and most programs need few of them.
compiled = functools.cache(re.compile)

# What gitleaks lacks or takes too narrowly, in its table's form. A prefix that ends in `/` is a webhook's address.
_MORE_SHAPES = {
    "-._": """sk->13 sk_>17 whsec_>18 gsk_>20 xai->20 pplx->19 hf_>21 r8_>21 nvapi->18 csk->20 fw_>21 tgp_v1_>17
        pcsk_>19 tvly->19 lsv2_>19 ghp_>20 gho_>20 ghu_>20 ghs_>20 ghr_>20 github_pat_>19 glpat->18 xoxb->15 xoxp->15
        xoxa->15 xoxs->15 xoxe->15 xapp->15 pypi-AgE>28 sbp_>32 sb_secret_>14 dckr_pat_>15 hvs.>20 lin_api_>16 ntn_>32
        GOCSPX->17 ya29.>19 SG.>37 AIza>31 atlasv1.>60 ATATT3>100 eyJ>21""",
    "-/@_": "hooks.slack.com/>12 discord.com/api/webhooks/>40 webhook.office.com/>40",
}
_ALPHANUMERIC = bytes(byte for byte in range(128) if chr(byte).isalnum())
# By its first two bytes: a key's prefix, its alphabet, how many characters follow, and whether exactly so many.
KEYS: dict[int, list[tuple[bytes, bytes, int, bool]]] = {}
for _signs, _rows in (*_MORE_SHAPES.items(), *gitleaks.SHAPES.items()):
    _alphabet = _ALPHANUMERIC + _signs.encode()
    for _row in _rows.encode().split():
        _prefix, _, _length = _row.replace(b"=", b">").partition(b">")
        KEYS.setdefault(_row[0] << 8 | _row[1], []).append((_prefix, _alphabet, int(_length), b"=" in _row))

_END = rb"(?![\w-]|\.\d)"
# Words joined by hyphens or underscores are a name, not a key.
_RANDOM = rb"[A-Za-z0-9]{16}|\d[A-Za-z]|[a-z][A-Z]|\d{8}"
_CARD = rb"(?:\d{14,16}|\d{4}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))" + _END
_ISSUERS = {
    14: rb"3[068]",
    15: rb"3[47]",
    16: rb"4|5[1-5]|2(?:2[2-9]|[3-6]|7[0-2])|35|6(?:011|[245])",
}
_OCTET = rb"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_GROUP = rb"[0-9A-Fa-f]{1,4}"
_PERSONAL = (
    rb"(?:\+\d(?:[ .()-]{0,2}\d){7,14}"
    rb"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
    rb"|0[1-9]\d{0,3}[ /-]\d{3,4}[ -]?\d{3,4}|0[1-9](?:[ .]\d\d){4}"
    rb"|\d{3}-\d\d-\d{4}"
    rb"|(?:%(octet)s\.){3}%(octet)s"
    rb"|(?:%(group)s:){7}%(group)s"
    rb"|(?=[A-Fa-f:]{0,8}\d)(?:%(group)s:){1,6}(?::%(group)s){1,6}"
    rb")%(end)s" % {b"octet": _OCTET, b"group": _GROUP, b"end": _END}
)
_IBAN = rb"[A-Z]{2}\d\d(?: ?[A-Z0-9]){11,30}"


def is_key(prefix: bytes, rest: bytes) -> bool:
    """Whether what follows a vendor's prefix, in its alphabet and at its length, is one of its keys."""
    if prefix == b"eyJ":  # Other base64 of a JSON object starts like a JWT, but has no dots.
        return b".ey" in rest or rest.count(b".") >= 2
    if prefix.endswith(b"/"):
        return any(len(part) >= 20 and b"XXXX" not in part for part in rest.split(b"/"))
    if len(prefix) == 3 and prefix.endswith(b"_"):  # These start identifiers too.
        return max(map(len, rest.split(b"_"))) >= 16
    if len(prefix) == 2:
        return not rest.strip(b"0123456789abcdefABCDEF")
    if len(prefix) == 4 and prefix.isupper() and len(rest) == 16:
        return rest.isupper()
    return compiled(_RANDOM).search(rest) is not None


def card_length(window: bytes) -> int:
    """How many bytes at the start are a payment card's number."""
    if not (match := compiled(_CARD).match(window)):
        return 0
    digits = match[0].translate(None, b" -")
    doubled = digits[-2::-2].translate(bytes.maketrans(b"0123456789", b"0246813579"))
    checksum = sum(doubled) + sum(digits[::-2]) - len(digits) * ord("0")
    return match.end() if checksum % 10 == 0 and compiled(_ISSUERS[len(digits)]).match(digits) else 0


def personal_length(window: bytes) -> int:
    """How many bytes at the start are a phone number, an IP address, a US social security number or an IBAN."""
    if match := compiled(_PERSONAL).match(window):
        return match.end()
    if match := compiled(_IBAN).match(window):
        # The match may have run on into the next word.
        for end in range(match.end(), 14, -1):
            if not window[end : end + 1].isalnum() and _is_iban(window[:end].replace(b" ", b"").decode()):
                return len(window[:end].rstrip())
    return 0


def _is_iban(text: str) -> bool:
    return int("".join(str(int(character, 36)) for character in text[4:] + text[:4])) % 97 == 1
