"""PostgreSQL's regular expressions in RE2's syntax."""

import re
from contextlib import suppress
from itertools import combinations, pairwise

from sqlglot import exp

from everycall.sql.outcome import refusal
from everycall.sql.postgres.types import Meaning, Type, constant, embedded, unless

_SET = r"\[\^?\]?(?:\[:\w+:\]|\\.|[^]])*\]"
_REPEAT = r"(?:[*+?]|\{\d+(?:,\d*)?\})\??"
_is_repeat = re.compile(_REPEAT).fullmatch
_TOKEN = re.compile(rf"{_SET}|\\u\w{{4}}|\\.|\(\?:|{_REPEAT}|.", re.DOTALL)
_SPACE = r"\t-\r \x{1680}\x{2000}-\x{2006}\x{2008}-\x{200a}\x{2028}\x{2029}\x{205f}\x{3000}"
# RE2's own classes hold only ASCII.
_CLASSES = {
    **dict.fromkeys((r"\w", "[:word:]"), r"\pL\p{Nd}_"),
    **dict.fromkeys((r"\s", "[:space:]"), _SPACE),
    **dict.fromkeys((r"\d", "[:digit:]"), "0-9"),
    "[:alpha:]": r"\pL",
    "[:alnum:]": r"\pL\p{Nd}",
    "[:upper:]": r"\p{Lu}",
    "[:lower:]": r"\p{Ll}",
    "[:punct:]": r"\pP\pS",
    "[:xdigit:]": "0-9A-Fa-f",
}
_REMEDY = "regexp_extract and regexp_full_match take RE2's syntax and meanings instead."


def _escape(token: str) -> str:
    if token in _CLASSES:
        return _CLASSES[token]
    if re.fullmatch(r"\\u[0-9a-fA-F]{4}", token):
        return rf"\x{{{token[2:]}}}"
    if re.fullmatch(r"\\[^\w]|\\[_afnrtvAD]", token):
        return token
    raise refusal(f"{token} is not supported in a regular expression", rf"For a word's edge, write (^|\W). {_REMEDY}")


def _translated(token: str, by_line: bool) -> str:
    if token[0] == "\\" and token.lower() in _CLASSES:
        return f"[{'^' * token.isupper()}{_CLASSES[token.lower()]}]"
    if token[0] == "\\":
        return r"\z" if token == r"\Z" else _escape(token)
    if token[0] == "[":
        inside = re.sub(r"\[([:.=])\w+\1\]|\\u\w{4}|\\.", lambda found: _escape(found[0]), token[1:])
        return (
            rf"[{inside[:-1].removesuffix('-')}\n{'-' * inside.endswith('-]')}]"
            if by_line and inside[:1] == "^"
            else f"[{inside}"
        )
    return token


def _check_extent(tokens: list[str]) -> None:
    """PostgreSQL takes the longest match and RE2 the first, so what is matched must leave no such choice."""
    lazy = {len(token) > 1 and token.endswith("?") for token in tokens if _is_repeat(token)}
    groups: list[list[list[str]]] = [[[]]]
    choices = [groups[0]]
    starts: list[int] = []
    for index, token in enumerate(tokens):
        if token == "|":
            groups[-1].append([])
        elif token == ")" and len(groups) > 1:
            branches = groups.pop()
            before = [each for each in tokens[: starts.pop()] if each not in ("(", "(?:", ")")][-2:]
            # A repeated group after a repeat: the first could take what the group would start with.
            if len(before) == 2 and _is_repeat(before[1]) and any(map(_is_repeat, tokens[index + 1 : index + 2])):
                choices += [[before[:1], branch] for branch in branches]
        else:
            groups[-1][-1].append(token)
            if token in ("(", "(?:"):
                groups.append([[]])
                choices.append(groups[-1])
                starts.append(index)
    if len(lazy) > 1 or not all(_diverge(*pair) for branches in choices for pair in combinations(branches, 2)):
        raise refusal(
            "The regular expression mixes greedy and lazy repeats, or has optional parts that can start alike",
            f"Match them one at a time. {_REMEDY}",
        )


def _diverge(one: list[str], other: list[str]) -> bool:
    if "".join(one).strip("^$") == "".join(other).strip("^$"):
        return True
    characters = {*map(chr, range(128)), *"".join(one + other)}
    for index, pair in enumerate(zip(one, other, strict=False)):
        following = (*one[index + 1 : index + 2], *other[index + 1 : index + 2])
        if any(each[0] in "(+$" or "[:" in each for each in pair) or any(each[0] in "*?{" for each in following):
            break
        if pair != ("^", "^") and "^" in pair:
            break
        if "^" not in pair and not any(all(re.match(f"(?is){each}", it) for each in pair) for it in characters):
            return True
    return False


def _pattern(node: exp.Expr, flags: str, extent: bool) -> tuple[str, bool]:
    """The template of the pattern, which is operand 1, and whether it has a group."""
    if not extent and not node.unnest().is_string and not flags.strip("i"):
        complaint = "A regular expression with a class or an escape must be a constant or a parameter"
        risky = r"regexp_matches(CAST({1} AS TEXT), '\\\w|\[[:.=]|\(\?[^:]')"
        return unless(risky, complaint, f"'(?s{flags[:1]})' || {{1}}"), False
    text = constant(node, "regular expression")
    if inline := re.match(r"\(\?([a-z]+)\)", text):
        text, flags = text[inline.end() :], flags + inline[1]
    tokens = _TOKEN.findall(text)
    if flags.strip("cimns") or ("(", "?") in pairwise(tokens):
        raise refusal("The regular expression has a lookaround, or a flag other than c, g, i, m, n and s", _REMEDY)
    if any(re.fullmatch(r"\{\d|[$^][*+?]", one + other) for one, other in pairwise(tokens)):
        raise refusal("The regular expression has a malformed repeat", r"Write {1,3} with no space, or \{ for a brace.")
    by_line = re.sub("[ci]", "", flags).endswith(("m", "n"))
    # With no option, DuckDB turns a pattern that is plain text into a faster search.
    options = ("m" if by_line else "s" * ("." in tokens or not tokens)) + "i" * re.sub("[mns]", "", flags).endswith("i")
    translated = "".join(_translated(token, by_line) for token in tokens)
    if extent:
        try:
            _check_extent(tokens)
        except re.error as error:
            raise refusal(f"The regular expression is malformed: {error.msg}", "Correct it.") from None
    return embedded(f"(?{options}){translated}" if options else translated), "(" in tokens


def _flags(operands: list[exp.Expr]) -> str:
    return constant(operands[0], "list of flags") if operands else ""


def matches(operands: list[exp.Expr], _: list[Type], flags: str = "") -> Meaning:
    return "boolean", f"regexp_matches({{0}}, {_pattern(operands[1], flags + _flags(operands[2:]), False)[0]})"


def similar(operands: list[exp.Expr], _: list[Type]) -> Meaning:
    wildcards = {"%": ".*", "_": ".", ".": r"\.", "^": r"\^", "$": r"\$"}
    text = "".join(wildcards.get(token, token) for token in _TOKEN.findall(constant(operands[1], "pattern")))
    return matches([operands[0], exp.Literal.string(f"^(?:{text})$")], [])


def substring(operands: list[exp.Expr], _: list[Type]) -> Meaning:
    pattern, grouped = _pattern(operands[1], "", True)
    return "text", f"regexp_extract_all({{0}}, {pattern}, {int(grouped)})[1]"


def _check_never_empty(pattern: exp.Expr) -> None:
    """The two databases go on differently after an empty match."""
    with suppress(re.error):
        if pattern.name.strip("^$") and re.fullmatch(re.sub(_SET, "x", pattern.name), ""):
            raise refusal("The regular expression can match empty text again and again", "Write + in place of *.")


def split(operands: list[exp.Expr], _: list[Type]) -> Meaning:
    _check_never_empty(operands[1])
    return "text[]", f"regexp_split_to_array({{0}}, {_pattern(operands[1], _flags(operands[2:]), True)[0]})"


def replace(operands: list[exp.Expr], _: list[Type]) -> Meaning:
    flags = _flags(operands[3:])
    pattern = _pattern(operands[1], flags.replace("g", ""), True)[0]
    if "g" in flags and operands[2] != exp.Literal.string(""):
        _check_never_empty(operands[1])
    # `\&` is the whole match, and any other backslash but that of a group stands for itself.
    replacement = r"""array_to_string(list_transform(string_split({2}, '\\'), lambda piece:
        replace(regexp_replace(piece, '\\([^1-9&]|$)', '\\\\\1', 'g'), '\&', '\0')), '\\')"""
    if operands[2].is_string and "\\" not in operands[2].name:
        replacement = "{2}"
    return "text", f"regexp_replace({{0}}, {pattern}, {replacement}, '{'g' * ('g' in flags)}')"
