"""Secrets that a command, a statement or an error holds away from their names.

Each rule gets the text before its phrase and the rest of the line, and returns the spans of that rest to remove.
"""

from collections.abc import Callable

from everycall.content.redact.heuristics import COLON, is_login, is_lone_secret, is_secret_string
from everycall.content.redact.names import SECRET, names_secret
from everycall.content.redact.shapes import compiled

REACH = 8192
Spans = list[tuple[int, int]]

# The commands in which an option gives a password. MySQL's clients take it with no space before it.
ATTACHED = b"-pVALUE"
_COMMANDS = {
    b"-u": rb"curl",
    b"--user": rb"curl",
    b"-p": rb"sshpass|mongosh|(?:docker|az)\W+login",
    b"-a": rb"redis-cli",
    ATTACHED: rb"(?:mysql(?:dump|admin)?|mariadb)[\s'\",]",
}

_ITEM = rb"""'(?:[^']|'')*'|"[^"]*"|[^\s'",()]+|[,()]"""
_LOGIN = rb"(?:\w+=|.*thin:)?(([\w.-]*)[:/]\S+)@(tcp\(|unix\(|/|[A-Za-z\d][\w.-]*)(:\d|/)?"


def login_span(text: bytes, is_alone: bool) -> tuple[int, int]:
    """The `user:password` of an address. It `is_alone` if it is a whole text, such as a parsed URL's `netloc`."""
    match = compiled(_LOGIN).match(text)
    if not match or not is_login(match[1].replace(b"/", b":", 1)) or b"://" in match[1][:16]:
        return 0, 0
    if (
        match[2].lower() in (b"mailto", b"sip", b"xmpp", b"acct", b"npm", b"email", b"to", b"from")
        or match[3] == b"sha256"
    ):
        return 0, 0
    is_dsn = match[3].endswith(b"(") or b"thin:" in text[: match.start(1)]
    password = match[1][len(match[2]) :]
    if password.startswith(b":") and not match[3].replace(b".", b"", 2).isdigit():
        is_dsn |= (is_alone and b" " not in text[: match.end() + 1]) or bool(
            match[4] and is_lone_secret(SECRET, password[1:])
        )
    return match.span(1) if is_dsn else (0, 0)


def _argument(line: bytes) -> Spans:
    """The first word or quoted string."""
    quote = line[:1] if line.startswith((b"'", b'"')) else b""
    text = line[len(quote) :].partition(quote or b" ")[0]
    text = text if quote else text.partition(b'"')[0].partition(b"',")[0].partition(b"']")[0].rstrip(b"\\'`")
    return [(len(quote), len(quote) + len(text))] if is_secret_string(SECRET, COLON, b"", b"", text) else []


def takes_secret(before: bytes, option: bytes) -> bool:
    """Whether a password follows this option, by the command that stands `before` it."""
    return option in _COMMANDS and compiled(_COMMANDS[option]).search(before) is not None


def _option(option: bytes, *signs: bytes) -> Callable[[bytes, bytes], Spans]:
    """One of the `signs` stands before its value. `', ` does where a list of arguments is printed."""

    def rule(before: bytes, line: bytes) -> Spans:
        skipped = next((len(sign) for sign in signs if line.startswith(sign)), None)
        if skipped is None or not takes_secret(before[-512:].replace(b"\\\n", b"").rpartition(b"\n")[2], option):
            return []
        spans = [(skipped + start, skipped + end) for start, end in _argument(line[skipped:])]
        return [(a, b) for a, b in spans if option != b"-u" or (b":" in line[a:b] and is_login(line[a:b]))]

    return rule


def _identified(before: bytes, line: bytes) -> Spans:
    return _argument(line) if line.startswith((b"'", b'"')) else []


def _values(before: bytes, line: bytes) -> Spans:
    """The strings that an INSERT gives to secret columns."""
    if not before.rstrip().removesuffix(b"\\n").endswith(b")") or not line.lstrip().startswith(b"("):
        return []
    columns = [names_secret(column) for column in before.rpartition(b"(")[2].split(b",")]
    spans, column, depth = [], 0, 0
    for item in compiled(_ITEM).finditer(line) if any(columns) else ():
        depth += (item[0] == b"(") - (item[0] == b")")
        if item[0] == b",":
            column = column + (depth == 1) if depth else 0
        elif item[0].startswith(b"'") and depth > 0 and column < len(columns) and columns[column]:
            spans += [(item.start() + start, item.start() + end) for start, end in _argument(item[0])]
    return spans


def _parameters(before: bytes, line: bytes) -> Spans:
    """SQLAlchemy prints positional parameters after their statement."""
    _, found, statement = before.rpartition(b"[SQL: ")
    is_positional = before.endswith(b"[") and line.lstrip(b"[").startswith(b"(")
    is_secret = is_positional and (not found or b"[parameters" in statement or names_secret(statement))
    return [(0, len(line.removesuffix(b"]")))] if is_secret else []


def _logged_arguments(before: bytes, line: bytes) -> Spans:
    """Django logs them after their statement."""
    arguments, found, _ = line.partition(b"); alias=")
    return [(0, len(arguments))] if found and names_secret(before.rpartition(b"\n")[2]) else []


def _failing_row(before: bytes, line: bytes) -> Spans:
    """PostgreSQL prints every column, and names none."""
    return [(0, len(line.removesuffix(b").")))]


def _duplicate(before: bytes, line: bytes) -> Spans:
    """MySQL names the column after its value."""
    value, _, key = line[:512].partition(b"' for key ")
    return [(0, len(value))] if names_secret(key[:80]) else []


def _rejected_input(before: bytes, line: bytes) -> Spans:
    """pydantic names the field on the line above."""
    above = before[-512:].replace(b"\\n", b"\n").split(b"\n")[-2:][0]
    value, found, _ = line.partition(b", input_type=")
    return [(0, len(value))] if found and b" " not in above and names_secret(above) else []


# By a word: what must follow it, and its rule.
PHRASES: dict[bytes, tuple[bytes, Callable[[bytes, bytes], Spans]]] = {
    b"-u": (b"", _option(b"-u", b" ", b"=", b"', ")),
    b"--user": (b"", _option(b"-u", b" ", b"=", b"', ")),
    b"args": (b"=(", _logged_arguments),
    b"-p": (b"", _option(b"-p", b" ", b"', ")),
    b"-a": (b"", _option(b"-a", b" ", b"', ")),
    b"IDENTIFIED": (b" BY ", _identified),
    b"identified": (b" by ", _identified),
    b"BY": (b" ", lambda before, line: _identified(before, line) if b"IDENTIFIED WITH " in before[-64:] else []),
    b"VALUES": (b"", _values),
    b"values": (b"", _values),
    b"parameters": (b": ", _parameters),
    b"Failing": (b" row contains (", _failing_row),
    b"Duplicate": (b" entry '", _duplicate),
    b"input_value": (b"=", _rejected_input),
}
ATTACHED_PASSWORD = (b"", _option(ATTACHED, b""))
