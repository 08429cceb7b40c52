"""The functions that take a time's field, a zone or a format by name."""

import re

from sqlglot import exp

from everycall.sql.outcome import refusal
from everycall.sql.postgres.types import Meaning, Type, constant, embedded, unless

_UNITS = ("microsecond", "millisecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year", "decade")
FIELDS = (*_UNITS, "century", "millennium", "dow", "isodow", "doy", "isoyear", "epoch")
_FRACTIONS = {
    "second": "date_part('microsecond', {1}) / 1e6",
    "millisecond": "date_part('microsecond', {1}) / 1e3",
    "epoch": "date_part('epoch', {1})",
}
# An abbreviation or an offset means another zone to DuckDB: `UTC+2` is west of Greenwich in PostgreSQL.
_ZONE = r"(?i)utc|gmt|\w+/[-+\w/]+"
# Each is what strftime calls it, or else SQL for it.
NUMBERS = (
    {"YYYY": "%Y", "YY": "%y", "IYYY": "%G", "MM": "%m", "DDD": "%j", "DD": "%d", "IW": "%V", "ID": "%u"}
    | {"HH24": "%H", "HH12": "%I", "HH": "%I", "MI": "%M", "SS": "%S", "MS": "%g", "US": "%f"}
    | {"D": "dayofweek({0}) + 1", "Q": "quarter({0})", "W": "(day({0}) + 6) // 7"}
    | {"WW": "lpad(CAST((dayofyear({0}) + 6) // 7 AS TEXT), 2, '0')"}
)
NAMES = {"MONTH": "%B", "MON": "%b", "DAY": "%A", "DY": "%a", "AM": "%p", "PM": "%p"}
_OTHER_PATTERNS = r"SSSS|IDDD|Y,YYY|YYY(?!Y)|IYY(?!Y)|FF\d|[AP]\.M\.|A\.D\.|B\.C\."
_LAST_PATTERNS = "TZ[HM]?|OF|AD|BC|CC|RM|TM|TH|SP|FX|FM|[YIJ]"
_SPELLINGS = [spelt for name in NAMES for spelt in (name, name.lower(), *[name.title()] * (name[1] != "M"))]
_KNOWN = sorted([*NUMBERS, *map(str.lower, NUMBERS), *_SPELLINGS], key=len, reverse=True)
_PIECE = (
    rf"(?s)(?P<other>(?i:{_OTHER_PATTERNS}))|(?P<trim>FM|fm)?(?P<pattern>{'|'.join(_KNOWN)})"
    rf'|(?P<last>{_LAST_PATTERNS}|{_LAST_PATTERNS.lower()}|\\)|"(?P<quoted>[^"\\]*)"|(?P<text>[^"])|"'
)
_PLAIN_CODES = {code for code in NUMBERS.values() if code[0] == "%"}
_READABLE = set("YmdHIMSBbp")


def _field(node: exp.Expr, known: tuple[str, ...]) -> str:
    field = constant(node, "field").lower().removesuffix("s")
    if field not in known:
        raise refusal(f"The field {field!r} is not supported here", f"Use one of {', '.join(known)}.")
    return field


def extract(operands: list[exp.Expr], _: list[Type]) -> Meaning:
    field = _field(operands[0], FIELDS)
    return ("inexact", _FRACTIONS[field]) if field in _FRACTIONS else ("numeric", f"date_part('{field}', {{1}})")


def date_part(operands: list[exp.Expr], types: list[Type]) -> Meaning:
    return "float", extract(operands, types)[1]


def date_trunc(operands: list[exp.Expr], types: list[Type]) -> Meaning:
    unit = f"'{_field(operands[0], _UNITS)}'"
    if len(operands) == 3:
        zone = _zone(operands[2], "{2}")
        return "timestamptz", f"timezone({zone}, date_trunc({unit}, timezone({zone}, CAST({{1}} AS TIMESTAMPTZ))))"
    if types[1] in ("date", "literal"):
        return "timestamptz", f"date_trunc({unit}, CAST({{1}} AS TIMESTAMPTZ))"
    return types[1], f"date_trunc({unit}, {{1}})"


def timezone(operands: list[exp.Expr], types: list[Type]) -> Meaning:
    zone = _zone(operands[0], "{0}")
    if types[1] in ("timestamp", None):
        return types[1] and "timestamptz", f"timezone({zone}, {{1}})"
    return "timestamp", f"timezone({zone}, CAST({{1}} AS TIMESTAMPTZ))"


def _zone(node: exp.Expr, operand: str) -> str:
    if node.is_string and re.fullmatch(_ZONE, node.name):
        return operand
    complaint = "Name a time zone by its region, as in 'Europe/Paris', or write 'UTC'"
    return unless(f"NOT regexp_full_match({operand}, '{_ZONE}')", complaint, operand)


def _pieces(node: exp.Expr) -> list[re.Match[str]]:
    pieces = list(re.finditer(_PIECE, constant(node, "format")))
    for piece in pieces:
        if piece.lastgroup in ("other", "last", None):
            raise refusal(
                f"{piece[0]!r} is not supported in a time's format",
                f"Use {', '.join([*NUMBERS, *NAMES])}, each perhaps after FM, and put other text in double quotes.",
            )
    return pieces


def to_char(operands: list[exp.Expr], _: list[Type]) -> Meaning:
    pieces = _pieces(operands[1])
    if all(not each["pattern"] or (not each["trim"] and _code(each) in _PLAIN_CODES) for each in pieces):
        return "text", f"strftime(CAST({{0}} AS TIMESTAMP), {embedded(''.join(map(_code, pieces)))})"
    return "text", " || ".join(["if(CAST({0} AS TIMESTAMP) IS NULL, NULL, '')", *map(_written, pieces)])


def _code(piece: re.Match[str]) -> str:
    if piece["pattern"]:
        return (NUMBERS | NAMES)[piece["pattern"].upper()]
    return (piece["text"] or piece["quoted"]).replace("%", "%%")


def _written(piece: re.Match[str]) -> str:
    if not (pattern := piece["pattern"]):
        return embedded(piece["text"] or piece["quoted"])
    code = _code(piece)
    sql = f"strftime(CAST({{0}} AS TIMESTAMP), '{code}')" if code[0] == "%" else f"CAST({code} AS TEXT)"
    if pattern.upper() in NUMBERS:
        return f"CAST(CAST({sql} AS INT) AS TEXT)" if piece["trim"] and code not in ("%g", "%f") else sql
    sql = f"upper({sql})" if pattern.isupper() else f"lower({sql})" if pattern.islower() else sql
    return f"rpad({sql}, 9, ' ')" if code in ("%A", "%B") and not piece["trim"] else sql


def to_timestamp(operands: list[exp.Expr], _: list[Type], to: str = "timestamptz") -> Meaning:
    codes = list(map(_code, _pieces(operands[1])))
    read = {code[1] for code in codes if re.fullmatch("%[^%]", code)}
    if "Y" not in read or read - _READABLE or any("{0}" in code for code in codes):
        raise refusal(
            "A format to read a time by needs YYYY, and can also have MM, Mon, Month, DD, HH24, HH12, AM, MI and SS",
            "For others, cast the text or use strptime.",
        )
    return to, f"CAST(strptime({{0}}, {embedded(''.join(codes))}) AS {to})"
