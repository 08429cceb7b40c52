import os
import random
import shutil
import subprocess
import sys
import textwrap
import time
import warnings
from pathlib import Path

import pytest
from services import need

from everycall import settings
from everycall.recorder.identity import files, revision
from everycall.recorder.identity.definitions import Definitions
from everycall.recorder.identity.project_code import ProjectCode, Source
from everycall.recorder.identity.revision import current_commit


@pytest.fixture(autouse=True)
def _inside_a_project(tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path / "app")
    monkeypatch.setattr(sys, "argv", ["-c"])
    write("pyproject.toml")


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)


def identify(started_at_ns=None, **overrides):
    loaded = settings.load(**overrides)
    return revision.identify(loaded, ProjectCode(loaded, None), started_at_ns or time.time_ns())


@pytest.mark.parametrize(
    ("name", "matters"),
    [
        ("pkg/deep/a.py", True),
        ("baml_src/a.baml", True),
        ("templates/a.j2", True),
        ("prompts/a.md", True),
        ("system_prompt.txt", True),
        ("../common/a.py", True),
        ("README.md", False),
        ("prompts/log.jsonl", False),
        ("node_modules/a.py", False),
        (".cache/a.py", False),
        ("env/bin/a.py", False),
    ],
)
def test_what_makes_a_new_revision(name, matters):
    write("env/pyvenv.cfg")
    write("../common/b.py")
    for link, target in {"common": "../common", "loop": ".", "up": "..", "top": "/", "dead.py": "nowhere"}.items():
        os.symlink(target, link)
    os.mkfifo("pipe.py")
    write(name, "1")
    before = identify()
    write(name, "2")
    assert not before.source_snapshot_id.startswith(revision.UNKNOWN)
    assert (identify().revision_id != before.revision_id) == matters


def test_a_copy_elsewhere_is_the_same_revision(monkeypatch):
    write("a.py", "1")
    before = identify()
    monkeypatch.chdir(shutil.copytree(".", "../copy"))
    assert identify().revision_id == before.revision_id


def test_package_versions_and_included_source_are_part_of_it(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path / "lib")
    write("../lib/My_Lib-1.0.dist-info/RECORD")
    before = identify(include="extra")
    os.rename("../lib/My_Lib-1.0.dist-info", "../lib/My_Lib-2.0.dist-info")
    after = identify(include="extra")
    assert (before.packages["my-lib"], after.packages["my-lib"]) == ("1.0", "2.0")
    assert before.source_snapshot_id == after.source_snapshot_id
    assert before.revision_id != after.revision_id
    write("../lib/extra/a.py")
    assert identify(include="extra").source_snapshot_id != after.source_snapshot_id


def test_an_edit_after_the_start_is_never_taken_for_the_code_that_ran():
    started = time.time_ns() - 10**9
    write("a.py", "def f(): ...")
    assert identify(started).source_snapshot_id.startswith("unknown:edited_after_start")
    assert identify(started).revision_id not in (identify().revision_id, identify(started + 1).revision_id)
    assert describe("def f(): ...", started) == (None, None, None)


def test_a_data_folder_is_passed_over_and_a_huge_project_is_unknown(monkeypatch):
    monkeypatch.setattr(revision, "MAX_ENTRIES", 2100)
    for number in range(2200):
        write(f"data/{number}.png")
    assert not identify().source_snapshot_id.startswith(revision.UNKNOWN)
    for number in range(200):
        write(f"pkg/{number}.py")
    assert identify().source_snapshot_id.startswith("unknown:project_too_large")


def test_files_are_read_whole_across_batches():
    generator = random.Random(1)
    sizes = [0, 1, 65536, 65537, 3 << 20, files.BATCH_BYTES, files.BATCH_BYTES + 1]
    contents = {f"é{size}": generator.randbytes(size) for size in sizes}
    for name, content in contents.items():
        write(name, content)
    del contents[f"é{sizes[-1]}"]
    for _ in range(30):
        names = generator.choices([*contents, f"é{sizes[-1]}", "absent", "."], k=generator.randrange(8))
        assert [content for content, _ in files.read_files(names)] == [contents.get(name) for name in names]


def test_the_commit_is_the_one_that_git_reports():
    def git(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output([*command, *arguments], text=True, stderr=subprocess.DEVNULL).strip()

    need("git")
    git("init")
    assert current_commit(os.getcwd()) is None
    for step in ("commit --allow-empty -m1", "pack-refs --all", "commit --allow-empty -m2", "checkout --detach HEAD~"):
        git(*step.split())
        assert current_commit(os.path.abspath("sub/folder")) == git("rev-parse", "HEAD")
    git("worktree", "add", "../tree")
    git("-C", "../tree", "commit", "--allow-empty", "-m3")
    assert current_commit(os.path.abspath("../tree")) == git("-C", "../tree", "rev-parse", "HEAD")


def functions_in(code):
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield constant
            yield from functions_in(constant)


def describe(text, started_at_ns=None):
    write("a.py", text)
    with warnings.catch_warnings(action="ignore"):
        [code] = [code for code in functions_in(compile(text, "a.py", "exec")) if code.co_name == "f"]
    return Definitions(started_at_ns or time.time_ns()).describe(Source("a", "a.py", "a.py", "project"), code)


FUNCTION = '@cache(size=1)\ndef f(a, b=2):\n    """Add."""\n    return g(a + b, "é")'


@pytest.mark.parametrize(
    ("text", "same"),
    [
        (f"# moved\n\ndef g(): ...\n{FUNCTION}\nx = 1", True),
        ("class C:\n" + textwrap.indent(FUNCTION, "\t") + "\n\tx = 1\n", True),
        ("@cache(\n  size=1,\n)\ndef f(\n  a, b = 2,\n):\n  'Add.'\n# why\n  return (g(a+b,\nu'é'\n))", True),
        ("\ufeff" + FUNCTION.replace("\n", "\r\n"), True),
        (FUNCTION.replace("size=1", "size=2"), False),
        (FUNCTION.replace("b=2", "b=2.0"), False),
        (FUNCTION.replace("Add", "Sum"), False),
        (FUNCTION.replace("a + b", "b + a"), False),
        (FUNCTION.replace("def", "async def"), False),
        (FUNCTION + '\n    """never\nreached"""', False),
    ],
)
def test_a_hash_follows_meaning_and_not_layout(text, same):
    digest = describe(text.encode())[0]
    assert digest is not None
    assert (digest == describe(FUNCTION)[0]) == same


def test_spans_are_bytes_of_the_file_as_saved():
    function = FUNCTION.replace("\n", "\r\n").encode()
    content = "\ufeffx = 'ü'\r\n".encode() + function + b"  # end\r\n"
    _, start, end = describe(content)
    assert content[start:end] == function
    start, end = Definitions(time.time_ns()).span(Source("a", "a.py", "a.py", "project"), 5, 11, 5, 25)
    assert content[start:end].decode() == 'g(a + b, "é")'


def test_a_files_syntax_warnings_are_not_repeated():
    with warnings.catch_warnings(record=True, action="always") as caught:
        filters = list(warnings.filters)
        assert describe(r"def f(): return '\d'")[0]
        assert (caught, warnings.filters) == ([], filters)
