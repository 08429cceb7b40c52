"""Work out the type that each expression has in PostgreSQL, and from it what DuckDB must run to mean the same.

That is noted on the node as a template, so later passes and a source still see the query as it was written.
"""

from collections import ChainMap
from collections.abc import Mapping

from sqlglot import exp

from everycall.catalog import Relation
from everycall.sql import functions
from everycall.sql.cells import from_text
from everycall.sql.dialect import TEMPLATE, call, for_people, function_name, operands_of
from everycall.sql.outcome import refusal
from everycall.sql.postgres import casts, signatures
from everycall.sql.postgres.types import (
    Meaning,
    Type,
    common,
    is_list,
    item_of,
    list_of,
    of_catalog,
    of_number,
    unless,
)
from everycall.sql.values.shapes import call_of

type Columns = list[tuple[str, Type]]
type Visible = ChainMap[tuple[str, str], Type]  # by table, which may be "", and name

CONDITIONS = (exp.Where, exp.Having, exp.Join, exp.Connector, exp.Not, exp.If)
RENAMED = {"percentile_cont": "quantile_cont", "percentile_disc": "quantile_disc"}
# Where these are undefined, DuckDB gives NaN and PostgreSQL NULL.
NAN_IS_NULL = ("corr", "regr_intercept", "regr_slope")
COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Between, exp.In)
INTERVAL_PARTS = (
    "12 * year({0}) + month({0})",
    "day({0})",
    "(60 * hour({0}) + minute({0})) * 60000000 + microsecond({0})",
)


def keep_postgres_meanings(tree: exp.Expr, relations: Mapping[str, Relation]) -> None:
    Meanings(relations).query(tree, ChainMap())


class Meanings:
    def __init__(self, relations: Mapping[str, Relation]) -> None:
        self._tables: dict[str, Columns] = {
            name: [(column.name, of_catalog(column.type)) for column in relation.columns if not column.hidden]
            for name, relation in relations.items()
        }
        # The node is kept with its type, so that its id stays its own.
        self._types: dict[int, tuple[exp.Expr, Type]] = {}

    def query(self, node: exp.Expr, outer: Visible, cte: exp.CTE | None = None) -> Columns:
        for each in node.args["with_"].expressions if node.args.get("with_") else ():
            self._tables[each.alias] = _renamed(self.query(each.this, outer, each), each)
        visible, done = outer.new_child(), {"with_", "this"}
        if isinstance(node, exp.SetOperation):
            left = self.query(node.this, outer)
            if cte and any(table.name == cte.alias for table in node.expression.find_all(exp.Table)):
                left = self._anchored(node.this, left)
                self._tables[cte.alias] = _renamed(left, cte)
            right = self.query(node.expression, outer)
            if node.args.get("by_name"):
                right = [(name, dict(right).get(name, "literal")) for name, _ in left]
            columns = [(name, common([one, other])) for (name, one), (_, other) in zip(left, right, strict=False)]
            done.add("expression")
        elif isinstance(node, exp.Values):
            rows = [[self.expression(cell, outer) for cell in row.expressions or [row]] for row in node.expressions]
            columns = [(f"column{n}", common(cells)) for n, cells in enumerate(zip(*rows, strict=False), 1)]
            done.add("expressions")
        elif isinstance(node, exp.Select):
            columns = self._select(node, visible)
            done |= {"expressions", "from_", "joins"}
        else:
            columns = self.query(node.this, outer, cte)
        for name, of in columns:
            visible.maps[0].setdefault(("", name), of)
        for clause in list(node.iter_expressions()):
            if clause.arg_key not in done:
                self.expression(clause, visible)
        return columns

    def _anchored(self, anchor: exp.Expr, columns: Columns) -> Columns:
        """DuckDB gives each later row of a recursive CTE the first one's types, which would round a numeric."""
        for index in (index for index, (_, of) in enumerate(columns) if of == "numeric"):
            if not isinstance(anchor, exp.Select) or anchor.is_star:
                raise refusal("A recursive CTE starts from a numeric", "Cast it to bigint or to float.")
            output = anchor.expressions[index]
            if not isinstance(output, exp.Alias):
                self._wrap(output, exp.Alias(alias=exp.to_identifier(output.name, quoted=True)), "this")
            self._cast(anchor.expressions[index].this, "double")
        return [(name, "inexact" if of in ("numeric", "inexact") else of) for name, of in columns]

    def _select(self, select: exp.Select, visible: Visible) -> Columns:
        first = select.args.get("from_")
        everything = self._joined(self._source(first.this, visible), select, visible) if first else []
        columns: Columns = []
        for output in select.expressions:
            of = self.expression(output, visible)
            if output.is_star and not isinstance(output, exp.Alias):
                table = output.text("table")
                found = [(name, of) for (owner, name), of in visible.maps[0].items() if owner == table]
                star = output.find(exp.Star) or output
                left_out = {each.name for each in star.args.get("except_") or ()}
                replaced = {each.alias: self._type(each) for each in star.args.get("replace") or ()}
                columns += [
                    (name, replaced.get(name, of))
                    for name, of in (found if table else everything)
                    if name not in left_out
                ]
            else:
                columns.append((output.alias_or_name, of))
                if ("", output.alias_or_name) not in visible:
                    visible["", output.alias_or_name] = of
        return columns

    def _joined(self, columns: Columns, owner: exp.Expr, visible: Visible) -> Columns:
        for join in owner.args.get("joins") or ():
            more = self._source(join.this, visible)
            left, right = dict(columns), dict(more)
            using = [each.name for each in join.args.get("using") or ()]
            shared = [name for name in left if name in right] if join.method == "NATURAL" else using
            merged = [(name, common([left.get(name), right.get(name)])) for name in shared]
            columns = merged + [each for each in columns + more if each[0] not in shared]
            visible.update({("", name): of for name, of in merged})
            if condition := join.args.get("on"):
                self.expression(condition, visible)
        return columns

    def _source(self, node: exp.Expr, visible: Visible) -> Columns:
        origin = node.this if isinstance(node, exp.Table | exp.Lateral | exp.Subquery) else node
        if isinstance(origin, exp.Identifier):
            columns = self._tables.get(origin.name, [])
        elif isinstance(origin, exp.Table) or (isinstance(origin, exp.Subquery) and origin.args.get("joins")):
            columns = self._source(origin, visible)
        elif isinstance(origin, exp.Query | exp.Values):
            columns = self.query(origin, visible)
        elif isinstance(origin, exp.Unnest):
            lists = [(each, self.expression(each, visible)) for each in origin.expressions]
            columns = [("unnest", signatures.meaning("unnest", [each], [of])[0]) for each, of in lists]
        else:
            columns = [("generate_series", self.expression(origin, visible))]
        if node.args.get("ordinality") or (origin.args.get("offset") and isinstance(origin, exp.Unnest)):
            counter = origin.args.get("offset")
            columns = [*columns, (counter.name if isinstance(counter, exp.Expr) else "ordinality", "bigint")]
        columns = [(name, "text" if of == "literal" else of) for name, of in _renamed(columns, node)]
        if len({name for name, _ in columns}) > len({name.lower() for name, _ in columns}):
            raise refusal("Two columns of a subquery have names that differ only in case", "Rename one.")
        visible.update({(table, name): of for name, of in columns for table in ("", node.alias or origin.alias)})
        return self._joined(columns, node, visible)

    def expression(self, root: exp.Expr, visible: Visible) -> Type:
        """Without recursion, as a chain of ORs can be long."""
        for node in reversed(list(root.walk(prune=lambda each: isinstance(each, exp.Query | exp.Values)))):
            of, template = self._meaning(node, visible)
            self._types[id(node)] = node, of
            if template:
                node.meta[TEMPLATE] = template
                if isinstance(node, exp.Binary) and type(node.parent) is type(node):
                    # sqlglot writes a chain of one operator without looking at its links.
                    self._wrap(node, exp.Paren(), "this")
            if of == "interval" and function_name(call_of(node)) in ("sum", "avg") and not _is_framed(node):
                self._by_parts(node)
        return self._type(root)

    def _type(self, node: exp.Expr | None) -> Type:
        return self._types.get(id(node), (node, None))[1] if node else "literal"

    def _wrap(self, node: exp.Expr, wrapper: exp.Expr, key: str) -> None:
        node.replace(wrapper)
        wrapper.set(key, [node, *wrapper.expressions] if key == "expressions" else node)
        self._types[id(wrapper)] = wrapper, self._type(node)

    def _through(self, node: exp.Expr, template: str) -> None:
        self._wrap(node, wrapper := exp.Paren(), "this")
        wrapper.meta[TEMPLATE] = template

    def _by_parts(self, total: exp.Expr) -> None:
        """DuckDB has no sum of intervals, and adds the division's remainder to their average."""
        parts = [total.copy() for _ in INTERVAL_PARTS]
        for part, template in zip(parts, INTERVAL_PARTS, strict=True):
            if isinstance(operand := call_of(part).expressions[0], exp.Distinct | exp.Order):
                raise refusal("sum and avg take intervals with no DISTINCT or ORDER BY", "Use a subquery.")
            self._through(operand, template)
        total.replace(whole := call("to_seconds", *parts))
        whole.meta[TEMPLATE] = "{0} * INTERVAL '1 month' + {1} * INTERVAL '1 day' + {2} * INTERVAL '1 microsecond'"
        self._types[id(whole)] = whole, "interval"

    def _cast(self, node: exp.Expr, to: str) -> None:
        self._wrap(node, exp.Cast(to=exp.DataType.build(to)), "this")

    def _meaning(self, node: exp.Expr, visible: Visible) -> Meaning:
        if name := function_name(node) or functions.OPERATORS.get(type(node)):
            return self._call(name, node, visible)
        match node:
            case exp.Column():
                return visible.get((node.table, node.name)), None
            case exp.Literal() | exp.Null():
                return of_number(node.name) if node.is_number else "literal", None
            case exp.Query() | exp.Values():
                return next((of for _, of in self.query(node, visible)), None), None
            case exp.Cast():
                return casts.cast(node, self._type(node.this))
            case exp.Case():
                results = [*(each.args["true"] for each in node.args["ifs"]), node.args.get("default")]
                return common(map(self._type, results)), None
            case exp.If():
                return common(self._type(node.args.get(key)) for key in ("true", "false")), None
            case exp.Array():
                return list_of(common(map(self._type, node.expressions))), None
            case exp.Bracket():
                return self._subscript(node)
            case exp.Interval():
                return "interval", None
            case exp.JSONExtract() | exp.JSONExtractScalar():
                of = "value" if self._type(node.this) == "value" else "json"
                if of == "json" and self._type(node.expression) == "text":
                    complaint = "A key that is empty or starts with $, / or * must be written as a constant"
                    self._through(node.expression, unless("{0}[1] IN ('', '$', '/', '*')", complaint, "{0}"))
                return of if isinstance(node, exp.JSONExtract) else "text", None
            case exp.Predicate() | exp.Connector() | exp.Not() | exp.Boolean() | exp.Escape():
                self._test(node)
                return "boolean", None
            case exp.Distinct():
                return self._type(node.expressions[0]) if node.expressions else None, None
        return self._type(node.this) if isinstance(node, functions.WRAPPERS) else None, None

    def _test(self, node: exp.Expr) -> None:
        operands = list(node.iter_expressions())
        types = set(map(self._type, operands))
        if "jsonb" in types and "value" not in types and not isinstance(node, exp.Is):
            raise refusal("JSON can be compared only with a value", "Compare its parts, taken with ->>.")
        casts.check_literals(operands, common(types))
        for operand in operands if isinstance(node, COMPARISONS) else ():
            inner = operand.unnest()
            if isinstance(inner, exp.JSONExtract) and any(
                each.is_string and from_text(each.name) != each.name for each in operands
            ):
                raise refusal(
                    f"The text that is compared with {for_people(inner)} could be meant as JSON",
                    "Use ->> to compare text, or write a number without quotes, or cast the text to jsonb.",
                )
            computed = not inner.is_number and not isinstance(inner, exp.Cast) and operand.arg_key != "query"
            if computed and self._type(operand) == "inexact" and (template := casts.near(operands)):
                self._through(operand, template)

    def _call(self, name: str, node: exp.Expr, visible: Visible) -> Meaning:
        operands = operands_of(node)
        if isinstance(node.parent, exp.WithinGroup) and node.arg_key == "this" and name != "string_agg":
            key = node.parent.expression.expressions[0].this
            operands = [key, *operands]
        if name == "regexp_matches" and not isinstance(node.parent, CONDITIONS):
            raise refusal("regexp_matches gives no rows here", "Test with ~, and extract with substring(x from 'y').")
        types = [self._type(each) for each in operands]
        of, template = signatures.meaning(name, operands, types)
        if isinstance(node, exp.Binary) and of in ("int", "bigint"):
            casts.check_literals(operands, common(types))
        # In these three, DuckDB's result would have the first operand's type.
        if name == "percentile_cont" and types[0] == "numeric":
            self._cast(operands[0], "double")
        elif name in ("lag", "lead") and of in ("numeric", "inexact", "float") and len(operands) == 3:
            self._cast(operands[0], "double")
            of = "inexact" if of == "numeric" else of
        elif name == "generate_series" and types[0] == "date":
            self._cast(operands[0], "timestamptz")
        if name in RENAMED:
            node.set("this", RENAMED[name])
            if operands[1].find(exp.Neg):
                raise refusal("A percentile's fraction is negative", "Give one from 0 to 1.")
        elif name in NAN_IS_NULL:
            while node.parent and _is_framed(node):
                node = node.parent
            self._types[id(node)] = node, of
            self._wrap(node, call("nullif", exp.Literal.string("NaN")), "expressions")
        return of, template

    def _subscript(self, node: exp.Bracket) -> Meaning:
        of, index = self._type(node.this), node.expressions[0]
        if not is_list(of):
            return "text" if of in ("text", "literal") else item_of(of), None
        bounds = list(index.iter_expressions()) if isinstance(index, exp.Slice) else [index]
        for bound in bounds:
            if bound.unnest().is_number and bound.unnest().to_py() < 0:
                raise refusal(
                    f"{for_people(node)} does not count from the end of an ordinary list",
                    "Use list_extract(list, -1) or list_slice.",
                )
            if not bound.is_int:
                self._through(bound, "if({0} < 0, 0, {0})")
        return of if isinstance(index, exp.Slice) else item_of(of), None


def _is_framed(node: exp.Expr) -> bool:
    return isinstance(node.parent, exp.Filter | exp.Window) and node.arg_key == "this"


def _renamed(columns: Columns, node: exp.Expr) -> Columns:
    names = node.alias_column_names or (node.this.alias_column_names if isinstance(node, exp.Lateral) else [])
    return [(names[index] if index < len(names) else name, of) for index, (name, of) in enumerate(columns)]
