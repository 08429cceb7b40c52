"""The functions that a query may call. Whatever is not listed here is refused."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# sqlglot knows how to say these PostgreSQL functions in DuckDB. The rest reach DuckDB as they were written.
TRANSLATED = _names("""
    array array_length array_to_string btrim cast ceil char_length coalesce date_part extract floor generate_series
    initcap ltrim overlay position regexp_replace rtrim string_agg string_to_array substring to_char to_date
    to_timestamp trim try_cast
""")
AGGREGATES = _names("""
    any_value approx_count_distinct approx_quantile arg_max arg_min array_agg avg bit_and bit_or bool_and bool_or corr
    count count_if covar_pop covar_samp duration_quantile entropy first histogram last list mad max max_by median min
    min_by mode product quantile_cont quantile_disc percentile_cont percentile_disc regr_intercept regr_r2 regr_slope
    stddev stddev_pop stddev_samp sum var_pop var_samp variance
""")
WINDOWS = _names("""
    cume_dist dense_rank first_value grouping lag last_value lead nth_value ntile percent_rank rank row_number
""")
VOLATILE = _names("gen_random_uuid random")
TABLE_FUNCTIONS = _names("generate_series range unnest")
MATHEMATICS = _names("""
    abs acos asin atan atan2 cbrt ceiling cos degrees exp gcd greatest isfinite isinf isnan lcm least ln log log10 log2
    mod pi pow power radians round sign sin sqrt tan trunc
""")
SEARCHES = _names("contains regexp_matches strpos")
TEXT_EDITS = _names("""
    concat concat_ws left lower lpad regexp_extract replace right rpad split_part strip_accents substr translate upper
""")
OTHERS = _names("""
    ifnull nullif typeof

    ascii bar chr ends_with format format_bytes hash jaro_winkler_similarity length len levenshtein md5 octet_length
    printf regexp_escape regexp_extract_all regexp_full_match regexp_split_to_array repeat reverse sha256 starts_with
    string_split strlen to_hex

    age date date_add date_diff date_sub date_trunc datediff day dayname dayofweek epoch epoch_ms epoch_ns epoch_us hour
    make_date make_time make_timestamp make_timestamptz minute month monthname now second strftime strptime time_bucket
    timezone to_days to_hours to_microseconds to_milliseconds to_minutes to_seconds today week year

    array_append array_cat array_contains array_has array_position array_prepend array_slice cardinality element_at
    flatten list_append list_avg list_concat list_contains list_count list_distinct list_extract list_filter
    list_has_all list_has_any list_intersect list_max list_min list_position list_reverse list_slice list_sort list_sum
    list_transform list_unique list_value map_contains map_entries map_extract map_keys map_values row struct_pack

    json_array_length jsonb_array_length json_keys json_typeof jsonb_typeof to_json value_text
""")

ALLOWED = TRANSLATED | AGGREGATES | WINDOWS | VOLATILE | TABLE_FUNCTIONS | MATHEMATICS | SEARCHES | TEXT_EDITS | OTHERS
