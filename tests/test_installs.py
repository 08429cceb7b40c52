"""What an install says about the work that it leaves out. scripts/check_installs.py tries the real distributions."""

import shutil
import sys
from pathlib import Path

import pytest

import everycall


@pytest.fixture
def installed(project, tmp_path_factory):
    """Lay out these distributions as an installer would. DuckDB stays importable, as a program's own might be."""

    def install(*names):
        folder = tmp_path_factory.mktemp("site-packages")
        shutil.copytree(Path(everycall.__file__).parent, folder / "everycall")
        for name in names:
            (folder / f"{name}-{everycall.__version__}.dist-info").mkdir()
        project.env["PYTHONPATH"] = str(folder)

    return install


def test_the_recorder_alone_rates_runs_and_says_what_the_rest_needs(project, installed):
    installed("everycall_recorder")
    done = project.record("""
        from everycall import *

        print(current_run_id())
        feedback(current_run_id(), 1)
        for attempt in lambda: query("SELECT 1"), lambda: feedback(current_run_id()[:8], 1):
            try:
                attempt()
            except ImportError as error:
                print("uvx --from" in str(error))
    """)
    run_id, *refused = done.stdout.split()
    assert refused == ["True", "True"]
    assert project.cli("feedback", run_id, "-1").returncode == 0
    assert project.sql("SELECT rating FROM feedback ORDER BY rating") == [(-1,), (1,)]
    for command in ["runs"], ["gc"], ["feedback", run_id[:8], "1"]:
        done = project.cli(*command)
        assert done.returncode == 2
        assert "needs the full `everycall` distribution" in done.stderr


def test_both_distributions_at_once_are_the_full_one(project, installed):
    installed("everycall_recorder", "everycall")
    project.record("def work(): ...\nwork()")
    assert "app.work" in project.cli("query", "SELECT fqn FROM calling_contexts").stdout


@pytest.mark.parametrize(("method", "library"), [("to_arrow", "pyarrow"), ("to_pandas", "pandas")])
def test_a_conversion_asks_for_its_library(record, monkeypatch, method, library):
    result = record("def work(): ...\nwork()").query("SELECT 1")
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=f"pip install {library}"):
        getattr(result, method)()
