"""What DuckDB computes on a loaded value `j`: JSON text in which equal values are equal, and null is NULL."""

from everycall.sql.values.paths import LARGEST_WHOLE_FLOAT, STRINGS

_TAGGED_STRING = " OR ".join(f"""starts_with(j, '{{"{tag}":')""" for tag in STRINGS)
_DOUBLE = "TRY_CAST(x::VARCHAR AS DOUBLE)"
_SHOWN = "left(j, 60)"

MACROS = {
    # The state of the marker that the value is, or NULL.
    "value_unknown": """(j) AS CASE WHEN starts_with(j, '{"$unavailable":') THEN split_part(j, '"', 4) END""",
    # The state of a marker anywhere in it. Inside a string a quote is escaped, so no text can pass for one.
    "value_inexact": r"""(j) AS CASE WHEN NOT contains(j, '{"$') THEN NULL
        WHEN contains(j, '{"$unavailable":') THEN regexp_extract(j, '\{"\$unavailable":"(\w+)', 1)
        WHEN contains(j, '{"$truncated":') THEN 'truncated'
        WHEN contains(j, '{"$redacted":') THEN 'redacted'
        WHEN contains(j, '{"$opaque":') THEN 'unsupported' END""",
    "value_marker": """(state) AS '{"$unavailable":"' || state || '"}'""",
    "value_string": f"""(j) AS CASE WHEN starts_with(j, '"') THEN j ->> '$'
        WHEN {_TAGGED_STRING} THEN j ->> ('/' || split_part(j, '"', 2)) END""",
    "value_as_text": "(j) AS coalesce(value_string(j), j)",
    "value_number": """(j) AS TRY_CAST(
        CASE WHEN starts_with(j, '{"$float":') THEN split_part(j, '"', 4) ELSE j END AS DOUBLE)""",
    "value_as_double": f"""(j) AS CASE WHEN j IS NOT NULL THEN coalesce(value_number(j),
        error('The value ' || {_SHOWN} || ' is not a number. try_cast(... AS float) passes over such values')) END""",
    "value_as_operand": f"""(j) AS CASE
        WHEN abs(value_number(j)) BETWEEN {2**53} AND {LARGEST_WHOLE_FLOAT}
        THEN error('Arithmetic would round the value ' || j || '. Cast it to bigint or to float first')
        ELSE value_as_double(j) END""",
    "value_as_boolean": f"""(j) AS CASE WHEN j IN ('true', 'false') THEN j = 'true' WHEN j IS NOT NULL
        THEN error('The value ' || {_SHOWN} || ' is not a boolean. Compare it, as in ... = true') END""",
    "value_time": "(j) AS TRY_CAST(value_string(j) AS TIMESTAMPTZ)",
    "value_rank": """(j) AS CASE WHEN starts_with(j, '"') THEN 1 WHEN value_number(j) IS NOT NULL THEN 2
        WHEN j IN ('true', 'false') THEN 3 WHEN starts_with(j, '[') THEN 4 WHEN j IS NOT NULL THEN 5 END""",
    # The integer tells apart numbers that are the same as floats.
    "value_order": """(j) AS CASE WHEN j IS NOT NULL THEN row(value_rank(j), coalesce(value_number(j), 0),
        coalesce(TRY_CAST(j AS HUGEINT), 0), value_as_text(j)) END""",
    "is_time": "(x) AS typeof(x) = 'DATE' OR starts_with(typeof(x), 'TIMESTAMP')",
    "value_of_double": f"""(d) AS CASE WHEN isnan(d) THEN '{{"$float":"NaN"}}'
        WHEN isinf(d) THEN '{{"$float":"' || if(d < 0, '-', '') || 'Infinity"}}'
        WHEN d = trunc(d) AND abs(d) < {LARGEST_WHOLE_FLOAT} THEN d::HUGEINT::VARCHAR ELSE to_json(d)::VARCHAR END""",
    "value_of": rf"""(x) AS CASE WHEN x IS NULL THEN NULL
        WHEN regexp_full_match(typeof(x), '\w*INT\w*') AND typeof(x) <> 'INTERVAL' THEN x::VARCHAR
        WHEN regexp_full_match(typeof(x), 'DOUBLE|FLOAT|DECIMAL[^[]*') THEN value_of_double({_DOUBLE})
        WHEN regexp_full_match(typeof(x), '(VARCHAR|BOOLEAN|INTEGER|BIGINT|UUID)(\[\])*') THEN to_json(x)::VARCHAR
        ELSE error('A ' || typeof(x) || ' cannot stand in for a value. Cast the value to that type instead') END""",
}
