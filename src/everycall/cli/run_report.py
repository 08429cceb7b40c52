"""The text of a report on one run: its tree, errors, model requests and what is missing. It prints nothing."""

import re
from collections.abc import Mapping
from typing import Any

from everycall.cli import call_tree
from everycall.cli.look import BOLD, DIM, RED, YELLOW, Line, Look, Text, duration, number, status, table
from everycall.spelling import counted, moment
from everycall.sql import Session
from everycall.sql.cells import as_json
from everycall.sql.run_ids import find_run

TREE_ROWS = 60
LIST_ROWS = 10
STACK_ROWS = 30
VALUE_CHARACTERS = 300
SHORT_ID = 12
_TAGS = ("tenant", "subject", "feature", "request_id", "conversation_id", "service", "outcome")
_PLAIN = Look()
# Inside a string a quote is escaped, so this can only be a marker.
_MARKER = re.compile(r'\{"\$(?:unavailable|opaque)":"([^"\\]*)"\}')

type Row = Mapping[str, Any]


def run_report(session: Session, prefix: str | None = None, look: Look = _PLAIN, tree_rows: int = TREE_ROWS) -> str:
    report = _Report(session, find_run(session, prefix))
    sections = [
        report.heading(),
        call_tree.tree_lines(report.rows(call_tree.CONTEXTS), tree_rows, look),
        report.failure(),
        report.other_errors(),
        report.models(),
        report.tools(),
        report.related_runs(),
        report.missing(),
    ]
    # Only the tree is cut to the terminal: elsewhere the end of a line may be what the reader came for.
    looks = [look if section is sections[1] else look._replace(width=None) for section in sections]
    return "\n".join(each.draw(section) for each, section in zip(looks, sections, strict=True) if section)


class _Report:
    def __init__(self, session: Session, run_id: str) -> None:
        self._session = session
        self._run_id = run_id
        self._error_id: str | None = None
        [self._run] = self.rows(f"""
            SELECT run_id, parent_run_id, kind, entrypoint, status, error_type, http_status, started_at, duration_ns,
                   total_calls, total_errors, total_cancelled, llm_calls, tool_calls, dumps_suppressed, labels,
                   evidence_state, structure_state, value_state, {", ".join(_TAGS)}
            FROM runs WHERE run_id = :run_id""")

    def rows(self, sql: str, **params: object) -> list[dict[str, Any]]:
        return self._session.query(sql, {"run_id": self._run_id, **params} if ":run_id" in sql else params).rows

    def _listing(self, title: str, sql: str, **params: object) -> tuple[list[Line], list[dict[str, Any]], list[Line]]:
        """A title, the first rows, and a count of the others. `sql` selects `count(*) OVER () AS listed`."""
        rows = self.rows(f"{sql} LIMIT {LIST_ROWS}", **params)
        hidden = rows[0]["listed"] - len(rows) if rows else 0
        return [[Text(title, BOLD)]] * bool(rows), rows, [[Text(f"({hidden:,} more)", DIM)]] * bool(hidden)

    def heading(self) -> list[Line]:
        run = self._run
        details = "".join(f" ({detail})" for detail in (run["error_type"], run["http_status"]) if detail)
        counts = [counted(run["total_calls"], "call")]
        counts += [f"{run['total_errors']:,} ended in an error"] * bool(run["total_errors"])
        counts += [f"{run['total_cancelled']:,} cancelled"] * bool(run["total_cancelled"])
        lines: list[Line] = [
            [Text(run["entrypoint"], BOLD), "  ", status(run["status"]), details, "  ", duration(run["duration_ns"])],
            [Text(f"{run['kind']} run {run['run_id']}, started {moment(run['started_at'])} UTC", DIM)],
            [", ".join(counts)],
        ]
        if tags := [(name, run[name]) for name in _TAGS if run[name] is not None] + list(run["labels"].items()):
            lines.append([_cut("  ".join(f"{name}={tag}" for name, tag in tags))])
        return lines

    def failure(self) -> list[Line]:
        """The error that failed the run, with the arguments of each call that it ended."""
        if self._run["status"] != "failed":
            return []
        ended = self.rows("""
            SELECT error_id, error FROM retained_calls WHERE run_id = :run_id AND call_id = (
                SELECT call_id FROM retained_calls
                WHERE run_id = :run_id AND error_id IS NOT NULL
                  AND (list_contains(retention_reasons, 'root') OR list_contains(retention_reasons, 'promotion'))
                ORDER BY ended_at DESC, started_at LIMIT 1)""")
        if not ended:
            return []
        self._error_id, error = ended[0]["error_id"], ended[0]["error"]
        lines: list[Line] = [[Text("Error", BOLD)], [Text(_describe(error, self._run["error_type"]), RED)]]
        while isinstance(error, dict) and (error := error.get("cause")) and len(lines) < LIST_ROWS:
            lines.append(["caused by ", _describe(error, None)])
        calls = self.rows(
            """SELECT fqn, kind, args FROM calls
               WHERE execution_id = :run_id AND error_id = :error_id ORDER BY started_ns, ended_ns DESC""",
            error_id=self._error_id,
        )
        frames: list[Line] = [
            ["  ", Text(call["fqn"], BOLD), _arguments(call["args"]) * _takes_arguments(call)] for call in calls
        ]
        if len(frames) > STACK_ROWS:
            skipped = Text(f"  ({counted(len(frames) - STACK_ROWS, 'more call')})", DIM)
            frames[STACK_ROWS // 2 : -STACK_ROWS // 2] = [[skipped]]
        sites = self.rows(
            """SELECT throw_site_file || ':' || throw_site_line AS site FROM errors
               WHERE error_id = :error_id AND throw_site_file IS NOT NULL LIMIT 1""",
            error_id=self._error_id,
        )
        return [*lines, *frames, *([Text(f"  raised at {site['site']}", DIM)] for site in sites)]

    def other_errors(self) -> list[Line]:
        title, rows, more = self._listing(
            "Other errors that were kept" if self._error_id else "Errors that were kept",
            """SELECT throw_fqn, error_type, value, kept, count(*) OVER () AS listed FROM errors JOIN (
                   SELECT arg_min(error_id, thrown_at) AS error_id, count(*) AS kept FROM errors
                   WHERE run_id = :run_id AND error_id <> :error_id GROUP BY throw_fqn, error_type
               ) AS first USING (error_id) WHERE run_id = :run_id ORDER BY kept DESC, thrown_at""",
            error_id=self._error_id or "",
        )
        cells = [
            [number(row["kept"]), row["throw_fqn"] or "", _describe(row["value"], row["error_type"])] for row in rows
        ]
        return [*title, *table((">KEPT", "RAISED IN", "FIRST"), cells), *more] if rows else []

    def models(self) -> list[Line]:
        if not self._run["llm_calls"]:
            return []
        title, totals, more_totals = self._listing(
            "Model requests",
            """SELECT provider || ' ' || model AS model, sum(llm_calls) AS requests, sum(retries) AS retries,
                      sum(provider_errors) AS failed, sum(parse_errors) AS unparsed, sum(input_tokens) AS input_tokens,
                      sum(cached_input_tokens) AS cached, sum(output_tokens) AS output_tokens,
                      sum(requests_without_usage) AS unreported, count(*) OVER () AS listed
               FROM llm_usage WHERE run_id = :run_id GROUP BY provider, llm_usage.model ORDER BY requests DESC, 1""",
        )
        counts = ("requests", "retries", "failed", "unparsed", "input_tokens", "cached", "output_tokens", "unreported")
        summary = table(
            ("MODEL", ">REQUESTS", ">RETRIES", ">FAILED", ">UNPARSED", ">TOKENS IN", ">CACHED", ">OUT", ">NO USAGE"),
            [[row["model"], *(number(row[name]) for name in counts)] for row in totals],
        )
        _, attempts, more = self._listing(
            "",
            """SELECT fqn, agent, step, attempt, model, status, http_status, finish_reason, duration_ns, input_tokens,
                      output_tokens, count(*) OVER () AS listed
               FROM model_requests
               LEFT JOIN (SELECT node_id, fqn FROM calling_contexts WHERE run_id = :run_id) AS caller USING (node_id)
               WHERE run_id = :run_id ORDER BY started_at""",
        )
        cells = [
            [
                *(row["fqn"] or "", row["agent"] or "", str(row["step"]), number(row["attempt"] - 1), row["model"]),
                [status(row["status"]), f" {row['http_status'] or ''}" * (row["status"] == "provider_error")],
                *(duration(row["duration_ns"]), number(row["input_tokens"]), number(row["output_tokens"])),
                row["finish_reason"] or "",
            ]
            for row in attempts
        ]
        headings = ("CALLER", "AGENT", ">STEP", ">RETRY", "MODEL", "STATUS", ">TIME", ">IN", ">OUT", "FINISH")
        return [*title, *summary, *more_totals, *([[], *table(headings, cells), *more] if cells else [])]

    def tools(self) -> list[Line]:
        if not self._run["tool_calls"]:
            return []
        title, rows, more = self._listing(
            "Tool calls",
            """SELECT name, status, error_type, duration_ns, args, listed FROM (
                   SELECT name, status, error_type, duration_ns, args, started_at, count(*) OVER () AS listed
                   FROM tool_calls WHERE run_id = :run_id) AS asked ORDER BY started_at""",
        )
        cells: list[list[Text | str]] = [
            [
                status(row["status"]),
                row["error_type"] or "",
                duration(row["duration_ns"]),
                row["name"] + _arguments(row["args"]),
            ]
            for row in rows
        ]
        return [*title, *table(("STATUS", "ERROR", ">TIME", "CALL"), cells), *more] if rows else []

    def related_runs(self) -> list[Line]:
        title, rows, more = self._listing(
            "Related runs",
            """SELECT run_id, status, duration_ns, entrypoint, run_id = :parent AS parent, count(*) OVER () AS listed
               FROM runs WHERE parent_run_id = :run_id OR run_id = :parent ORDER BY parent DESC, started_at""",
            parent=self._run["parent_run_id"] or "",
        )
        cells: list[list[Text | str]] = [
            [
                *("parent" if row["parent"] else "child", row["run_id"][:SHORT_ID], status(row["status"])),
                *(duration(row["duration_ns"]), row["entrypoint"]),
            ]
            for row in rows
        ]
        return [*title, *table(("", "RUN", "STATUS", ">TIME", "ENTRYPOINT"), cells), *more] if rows else []

    def missing(self) -> list[Line]:
        run = self._run
        _, issues, more = self._listing(
            "",
            """SELECT kind, reason, "count", run_id, evidence_id, count(*) OVER () AS listed FROM evidence_issues
               WHERE run_id = :run_id OR (run_id IS NULL AND (session_id IS NULL OR session_id = :session))
               ORDER BY "count" DESC""",
            session=self._run_id[-16:],
        )
        notes = [
            f"{issue['kind']}: {issue['reason']} ({issue['count']:,} in "
            f"{issue['evidence_id'] or ('this run' if issue['run_id'] else 'its process')})"
            for issue in issues
        ]
        if run["evidence_state"] != "ready":
            notes.insert(0, f"Its counts are {run['structure_state']} and its values {run['value_state']}.")
        if run["dumps_suppressed"]:
            notes.append(f"The rate limit held back {counted(run['dumps_suppressed'], 'tape dump')}.")
        return [[Text("Evidence", BOLD)], *([Text(note, YELLOW)] for note in notes), *more] if notes else []


def _cut(text: str) -> str:
    extra = len(text) - VALUE_CHARACTERS
    return text if extra <= 0 else f"{text[:VALUE_CHARACTERS]}... ({counted(extra, 'more character')})"


def _value(value: object) -> str:
    if isinstance(value, dict) and (marker := value.get("$unavailable") or value.get("$opaque")):
        return f"<{marker}>"
    return _cut(_MARKER.sub(r"<\1>", as_json(value)))


def _takes_arguments(call: Row) -> bool:
    """A synthetic root has them only when it stands for a request."""
    return call["kind"] != "module" and (call["kind"] != "synthetic" or call["args"] is not None)


def _arguments(arguments: object) -> str:
    if isinstance(arguments, dict) and "$unavailable" not in arguments:
        shown = [f"{name}={_value(value)}" for name, value in list(arguments.items())[:LIST_ROWS]]
        return f"({', '.join(shown + [f'{len(arguments) - LIST_ROWS} more'] * (len(arguments) > LIST_ROWS))})"
    return "()" if arguments is None else f"({_value(arguments)})"


def _describe(error: object, error_type: str | None) -> str:
    match error:
        case {"type": str(name), "message": message}:
            return f"{name}: {_cut(message) if isinstance(message, str) else _value(message)}".removesuffix(": ")
    return f"{error_type or 'an error'} {_value(error)}"
