"""What DuckDB computes on a loaded value `j`: JSON text in which equal values are equal, and null is NULL."""

from everycall.sql.values.paths import LARGEST_WHOLE_FLOAT, STRINGS

_TAGGED_STRING = " OR ".join(f"""starts_with(j, '{{"{tag}":')""" for tag in STRINGS)
_FIRST_KEY = """split_part(j, '"', 2)"""
_FIRST_TEXT = """split_part(j, '"', 4)"""

_OF_ONE_ARGUMENT = {
    # The state of the marker that the value is, or NULL.
    "value_unknown": f"""CASE WHEN starts_with(j, '{{"$unavailable":') THEN {_FIRST_TEXT} END""",
    # The state of a marker anywhere in it. Inside a string a quote is escaped, so no text can pass for one.
    "value_inexact": """CASE WHEN NOT contains(j, '{"$') THEN NULL
        WHEN contains(j, '{"$unavailable":') THEN split_part(split_part(j, '{"$unavailable":', 2), '"', 2)
        WHEN contains(j, '{"$truncated":') THEN 'truncated'
        WHEN contains(j, '{"$redacted":') THEN 'redacted'
        WHEN contains(j, '{"$opaque":') THEN 'unsupported' END""",
    "value_as_text": f"""CASE WHEN starts_with(j, '"') THEN j ->> '$'
        WHEN {_TAGGED_STRING} THEN j ->> ('/' || {_FIRST_KEY}) ELSE j END""",
    "value_unless_json": """CASE WHEN j[1] IN ('[', '{') AND value_as_text(j) = j
        THEN error('The JSON of a list or an object has no spaces. Compare its parts, or search value_text(...)')
        ELSE '' END""",
    "value_number": f"""TRY_CAST(CASE WHEN starts_with(j, '{{"$float":') THEN {_FIRST_TEXT} ELSE j END AS DOUBLE)""",
    "value_as_double": """CASE WHEN j IS NOT NULL THEN coalesce(value_number(j),
        error('The value ' || left(j, 60) || ' is not a number. try_cast(... AS float) skips such values')) END""",
    "value_as_operand": f"""CASE WHEN abs(value_number(j)) BETWEEN {2**53} AND {LARGEST_WHOLE_FLOAT}
        THEN error('Arithmetic would round the value ' || j || '. Cast it to bigint or to float first')
        ELSE value_as_double(j) END""",
    "value_as_boolean": """CASE WHEN j IN ('true', 'false') THEN j = 'true' WHEN j IS NOT NULL
        THEN error('The value ' || left(j, 60) || ' is not a boolean. Compare it, as in ... = true') END""",
    "value_time": """CASE WHEN starts_with(j, '"') THEN TRY_CAST(j ->> '$' AS TIMESTAMPTZ) END""",
    "value_rank": """CASE WHEN starts_with(j, '"') THEN 1 WHEN value_number(j) IS NOT NULL THEN 2
        WHEN j IN ('true', 'false') THEN 3 WHEN starts_with(j, '[') THEN 4 WHEN j IS NOT NULL THEN 5 END""",
    # The integer tells apart numbers that are the same as floats.
    "value_order": """CASE WHEN j IS NOT NULL THEN row(value_rank(j), coalesce(value_number(j), 0),
        coalesce(TRY_CAST(j AS HUGEINT), 0), value_as_text(j)) END""",
    # Here and in the next, `j` is an ordinary SQL value.
    "value_of_double": f"""CASE WHEN isnan(j) THEN '{{"$float":"NaN"}}'
        WHEN isinf(j) THEN '{{"$float":"' || if(j < 0, '-', '') || 'Infinity"}}'
        WHEN j = trunc(j) AND abs(j) < {LARGEST_WHOLE_FLOAT} THEN j::HUGEINT::VARCHAR ELSE to_json(j)::VARCHAR END""",
    "value_of": r"""CASE WHEN j IS NULL THEN NULL
        WHEN regexp_full_match(typeof(j), '\w*INT(EGER)?') THEN j::VARCHAR
        WHEN regexp_full_match(typeof(j), 'DOUBLE|FLOAT|DECIMAL[^[]*')
            THEN value_of_double(TRY_CAST(j::VARCHAR AS DOUBLE))
        WHEN regexp_full_match(typeof(j), '(VARCHAR|BOOLEAN|INTEGER|BIGINT|UUID)(\[\])*') THEN to_json(j)::VARCHAR
        ELSE error('A ' || typeof(j) || ' cannot stand in for a value. Cast the value to that type instead') END""",
}

MACROS = {
    "value_marker": """(state) AS '{"$unavailable":"' || state || '"}'""",
    "is_time": "(x) AS regexp_matches(typeof(x), '^(DATE|TIMESTAMP[A-Z_ ]*)$')",
    # DuckDB pastes an argument wherever its name stands, so without the lambda nested macros would multiply in size.
    **{name: f"(x) AS list_transform([x], lambda j: {body})[1]" for name, body in _OF_ONE_ARGUMENT.items()},
}
