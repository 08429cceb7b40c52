"""Write special syntax as the plain calls and clauses that it stands for."""

from sqlglot import exp

from everycall.sql.dialect import call, function_name
from everycall.sql.outcome import refusal

STRICT: dict[type[exp.Expr], type[exp.Expr]] = {exp.LT: exp.LT, exp.LTE: exp.LT, exp.GT: exp.GT, exp.GTE: exp.GT}
# sqlglot moves a unit out of the quotes, where DuckDB does not know these.
SHORT_UNITS = ("usec", "msec", "sec", "min", "hr", "mon", "yr")


def to_plain_forms(tree: exp.Expr) -> None:
    for node in reversed(list(tree.walk())):
        if plain := _plain(node):
            node.replace(plain)
        elif isinstance(node, exp.Like | exp.ILike):
            _spell_out_like(node)
        elif isinstance(node, exp.TableAlias) and not node.columns and _is_function(node.parent):
            # In `FROM unnest(list) AS item`, the name is the column's too.
            node.set("columns", [node.this.copy()])
        elif isinstance(node, exp.Values) and node.alias:
            named, width = node.args["alias"].columns, len(node.expressions[0].expressions)
            unnamed = [exp.to_identifier(f"column{number + 1}") for number in range(len(named), width)]
            node.args["alias"].set("columns", [*named, *unnamed])
        elif isinstance(node, exp.LimitOptions) and node.args.get("with_ties") and node.parent:
            _keep_ties(node.parent)


def _plain(node: exp.Expr) -> exp.Expr | None:
    def as_call(name: str, *keys: str) -> exp.Expr:
        return call(name, *(node.args[key] for key in keys if node.args.get(key)))

    match node:
        case exp.ByteString() | exp.RawString():
            return exp.Literal.string(node.name)
        case exp.Interval() if node.this.is_string and node.text("unit").lower().removesuffix("s") in SHORT_UNITS:
            return exp.Interval(this=exp.Literal.string(f"{node.name} {node.text('unit')}"))
        case exp.Extract():
            return call("extract", exp.Literal.string(node.name), node.expression)
        case exp.Substring():
            node.set("start", node.args.get("start") or exp.Literal.number(1))
            return as_call("substring", "this", "start", "length")
        case exp.Trim():
            name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.args.get("position") or "", "btrim")
            return as_call(name, "this", "expression")
        case exp.Overlay():
            return as_call("overlay", "this", "expression", "from_", "for_")
        case exp.StrPosition():
            return as_call("strpos", "this", "substr", "position")
        case exp.AtTimeZone():
            return as_call("timezone", "zone", "this")
        case exp.StartsWith():
            return as_call("starts_with", "this", "expression")
        case exp.Abs() | exp.Sqrt() | exp.Cbrt():
            return as_call(node.key, "this")
        case exp.CurrentDate() | exp.CurrentTimestamp():
            # DuckDB would take these words for an output of the same name.
            return as_call("today" if isinstance(node, exp.CurrentDate) else "now", "this")
        case exp.Localtimestamp():
            return exp.cast(as_call("now", "this"), "timestamp")
        case exp.Anonymous() if function_name(node) == "all" and len(node.expressions) == 1:
            return exp.All(this=exp.paren(node.expressions[0]))
        case exp.Predicate() if isinstance(node.this, exp.Tuple):
            return exp.paren(test, copy=False) if (test := _by_field(node)) else None
    return None


def _by_field(test: exp.Expr) -> exp.Expr | None:
    """DuckDB compares rows whole, and takes a NULL in one for a value like any other."""
    row = test.this
    if isinstance(test, exp.Is):
        return exp.and_(*(exp.Is(**{**test.copy().args, "this": exp.paren(each)}) for each in row.expressions))
    if isinstance(test, exp.In) and test.expressions:
        tests = [exp.EQ(this=row.copy(), expression=each) for each in test.expressions]
        return exp.or_(*(_by_field(each) or each for each in tests))
    if type(test) not in (exp.EQ, exp.NEQ, *STRICT) or not isinstance(other := test.expression, exp.Tuple):
        return None
    if len(row.expressions) != len(other.expressions) or not row.expressions:
        raise refusal("The rows that are compared differ in length", "Give both the same fields.")
    *pairs, (left, right) = zip(map(exp.paren, row.expressions), map(exp.paren, other.expressions), strict=True)
    result: exp.Expr = type(test)(this=left, expression=right)
    for left, right in reversed(pairs):
        result = exp.or_(left.neq(right), result) if isinstance(test, exp.NEQ) else exp.and_(left.eq(right), result)
        if strict := STRICT.get(type(test)):
            result = exp.or_(strict(this=left, expression=right), result)
    return result


def _is_function(source: exp.Expr | None) -> bool:
    if isinstance(source, exp.Table | exp.Lateral):
        source = source.this
    return isinstance(source, exp.Func)


def _spell_out_like(like: exp.Expr) -> None:
    """A backslash escapes unless the query names another character, and ANY or ALL takes each pattern in turn."""
    pattern = like.expression
    if isinstance(pattern, exp.Any | exp.All):
        patterns = pattern.this.unnest()
        if not isinstance(patterns, exp.Array) or not patterns.expressions:
            raise refusal("LIKE ANY and LIKE ALL need their patterns listed", "Write ARRAY['a%', 'b%'], or use EXISTS.")
        tests = [type(like)(**{**like.copy().args, "expression": each}) for each in patterns.expressions]
        like.replace(exp.paren((exp.or_ if isinstance(pattern, exp.Any) else exp.and_)(*tests, copy=False), copy=False))
        for test in tests:
            _spell_out_like(test)
    elif not isinstance(like.parent, exp.Escape) and (not pattern.is_string or "\\" in pattern.name):
        escaped = exp.Escape(expression=exp.Literal.string("\\"))
        like.replace(escaped)
        escaped.set("this", like)


def _keep_ties(fetch: exp.Expr) -> None:
    """The rows that FETCH ... WITH TIES keeps are those whose rank is within its count."""
    select = fetch.parent
    if (
        not isinstance(select, exp.Select)
        or not select.args.get("order")
        or select.args.get("distinct")
        or select.args.get("qualify")
        or any(each.find(exp.Window, exp.ExplodingGenerateSeries) for each in select.expressions)
        or any(function_name(node) == "unnest" for each in select.expressions for node in each.walk())
        or (select.is_star and any(key.this.is_int for key in select.args["order"].expressions))
    ):
        raise refusal(
            "WITH TIES needs an ORDER BY, on a SELECT with no DISTINCT, window, unnest or UNION of its own",
            "Put the rest in a subquery, and order by its columns' names.",
        )
    order = select.args["order"].copy()
    outputs = {str(position): each for position, each in enumerate(select.expressions, 1)}
    for key in (ordered.this for ordered in order.expressions):
        named = (
            {each.alias: each for each in select.expressions} if isinstance(key, exp.Column) and not key.table else {}
        )
        if output := (outputs if key.is_int else named).get(key.name):
            key.replace(output.unalias().copy())
    last = fetch.args.get("count") or exp.Literal.number(1)
    if offset := select.args.get("offset"):
        last = call("sign", last.copy()) * (exp.paren(last) + exp.paren(offset.expression))
    select.set("qualify", exp.Qualify(this=exp.Window(this=call("rank"), order=order, over="OVER") <= last))
    fetch.pop()


def arrows_to_subscripts(tree: exp.Expr) -> None:
    """`value -> key` is a subscript, and `value ->> key` is that subscript's text."""
    for arrow in reversed(list(tree.find_all(exp.JSONExtract, exp.JSONExtractScalar))):
        if not arrow.this.find(exp.Column):
            continue
        key = arrow.expression
        if isinstance(key, exp.JSONPath):
            key = exp.convert(key.expressions[-1].this)
        part: exp.Expr = exp.Bracket(this=arrow.this, expressions=[key])
        arrow.replace(exp.cast(part, "text", copy=False) if isinstance(arrow, exp.JSONExtractScalar) else part)
