"""Every later version reads what format 1 wrote."""

import json

import format_1
import made_up
import msgspec
from format_1 import FOLDER

from everycall.evidence.facts import TABLES
from everycall.store.reading import snapshot
from everycall.store.reading.verification import verify

FIELDS = json.loads((FOLDER / "fields.json").read_text())


def expected():
    files = {path.stem: path.read_text(encoding="utf-8").splitlines() for path in FOLDER.glob("rows/*.jsonl")}
    return {name: json.loads(lines[0]) for name, lines in files.items()}, {name: files[name][1:] for name in files}


def test_every_relation_has_the_rows_that_it_had(tmp_path):
    columns, rows = expected()
    assert rows["runs"]
    assert format_1.read(format_1.unpack(tmp_path), columns) == rows


def test_it_is_intact_and_holds_every_kind_of_fact_and_file(tmp_path):
    with snapshot.take(format_1.unpack(tmp_path)) as view:
        report = verify(view)
        assert (report.damage, report.missing_nodes) == ([], 0)
        assert {table.__name__ for table in TABLES if made_up.rows(view, table)} == set(FIELDS)
        kinds = {file.name.rpartition(".")[2] for file in view.files}
        assert kinds == {"segment", "pack", "dictionary", "dump", "journal"}


def test_tables_and_fields_are_only_ever_appended():
    now = format_1.fields()
    assert list(now)[: len(FIELDS)] == list(FIELDS)
    for table, (name, then) in zip(TABLES, FIELDS.items(), strict=False):
        assert now[name][: len(then)] == then
        assert not any(field.required for field in msgspec.structs.fields(table)[len(then) :])
