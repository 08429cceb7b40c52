"""The functions that put operands of any type into text."""

import re

from sqlglot import exp

from everycall.sql.outcome import refusal
from everycall.sql.postgres.casts import as_text, snapped
from everycall.sql.postgres.types import Meaning, Type, constant, embedded, is_list, item_of

_SPECIFIER = re.compile(r"%(?:([1-9]\d*)\$)?(-?)([1-9]\d{0,5})?([sL])|(%%|[^%]+)|%")
_NUMBER = re.compile(r"(FM)?((?:[90]+,)*[90]+)(?:\.(0+|9+))?(%?)")


def _shown(node: exp.Expr, of: Type, operand: str) -> str:
    text = as_text(node, of, operand)
    return f"left({text}, 1)" if of == "boolean" else text


def _all_shown(operands: list[exp.Expr], types: list[Type]) -> list[str]:
    return [_shown(node, of, f"{{{index}}}") for index, (node, of) in enumerate(zip(operands, types, strict=True))]


def concat(operands: list[exp.Expr], types: list[Type], name: str = "concat") -> Meaning:
    return "text", f"{name}({', '.join(_all_shown(operands, types))})"


def pipes(operands: list[exp.Expr], types: list[Type]) -> Meaning:
    if None in types:
        return None, None
    if {"json", "jsonb"} & set(types) and "text" not in types:
        raise refusal("|| does not merge JSON", "Select the parts separately.")
    if all(of in ("text", "literal", "value") for of in types):
        return "text", None
    return "text", f"{as_text(operands[0], types[0], '{0}')} || {as_text(operands[1], types[1], '{1}')}"


def array_to_string(operands: list[exp.Expr], types: list[Type]) -> Meaning:
    if is_list(item := item_of(types[0])):
        raise refusal("array_to_string takes a flat list", "Use flatten first.")
    shown = _shown(operands[0], item, "item")
    items = f"list_transform({{0}}, lambda item: {f'coalesce({shown}, {{2}})' if len(operands) > 2 else shown})"
    return "text", f"if({{0}} IS NULL OR {{1}} IS NULL, NULL, coalesce(array_to_string({items}, {{1}}), ''))"


def format_(operands: list[exp.Expr], types: list[Type]) -> Meaning:
    text, shown = constant(operands[0], "format"), _all_shown(operands, types)
    pieces, position = ["''"], 0
    for found in _SPECIFIER.finditer(text):
        number, left, width, kind, plain = found.groups()
        if plain:
            pieces.append(embedded("%" if plain == "%%" else plain))
            continue
        position = int(number) if number else position + 1
        if not kind or position >= len(operands):
            raise refusal("format takes %s, %L and %%, and an argument for each", "For numbers, use printf('%.2f', x).")
        piece = shown[position]
        if kind == "L":
            escaped = rf"replace(replace({piece}, '''', ''''''), '\', '\\')"
            piece = rf"coalesce(if(contains({piece}, '\'), 'E''', '''') || {escaped} || '''', 'NULL')"
        padding = [f"repeat(' ', {width} - coalesce(length({piece}), 0))"] if width else []
        pieces += [piece, *padding] if left else [*padding, piece]
    if len(operands) > 1 and not position and "{" in text:
        raise refusal("format does not fill in braces", "Write %s for each argument.")
    return "text", f"concat({', '.join(pieces)})"


def number_to_char(operands: list[exp.Expr], types: list[Type]) -> Meaning:
    found = _NUMBER.fullmatch(constant(operands[1], "format"))
    if not found or not re.fullmatch(r"9*0*|0[09]*|9+(,999)*,(999|990)", found[2]):
        raise refusal("A number's format must be like 000, 999.99 or FM999,990.00", "For others, use printf.")
    trim, whole, decimals, suffix = found[1], found[2], found[3] or "", found[4]
    places, digits = len(decimals), len(whole.replace(",", ""))
    least = len(whole.lstrip("9,")) or int(not places)
    if types[0] == "value":
        raise refusal("to_char does not take a value", "Cast it to numeric or to timestamptz.")
    scaled = f"abs({{0}}) * 1e{places}"
    # PostgreSQL prints a float's exact value, and rounds a numeric's halves up.
    number = "abs({0})" if types[0] == "float" else f"round({snapped(scaled)}) / 1e{places}"
    plain = f"printf('%{',' * (',' in whole)}.{places}f', {number})"
    text = rf"regexp_replace({plain}, '^0+', '')"
    text = f"repeat('0', {least + places + bool(places)} - length({text})) || {text}"
    if trim and decimals[:1] == "9":
        text = rf"regexp_replace(rtrim({text}, '0'), '^\.$', '0.')"
    text = f"if({{0}} < 0 AND trim({plain}, '0.') <> '', '-', '') || {text}"
    if not trim:
        text = f"lpad({text}, {1 + len(whole) + places + bool(places)}, ' ')"
    wide = f"length(replace(split_part({plain}, '.', 1), ',', '')) > {digits} OR NOT isfinite({number})"
    return "text", f"if({wide}, error('The number is too wide for its format. Add 9s to it'), {text} || '{suffix}')"
