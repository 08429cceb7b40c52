"""A program under `everycall run` sees what it would see without it."""

import os
import signal
import subprocess
import sys
import venv

import pytest

COUNT = "SELECT sum(calls_started) FROM calling_contexts WHERE fqn = :fqn"
OBSERVER = """
    import os, signal, sys
    def look(): ...
    look()
    print(sys.argv, sys.path, sys.orig_argv, sys.flags, sys.modules.get("sitecustomize"), sys.stdin.read())
    print([signal.getsignal(number) for number in (signal.SIGPIPE, signal.SIGINT, signal.SIGXFSZ)])
    raise KeyError(__name__)
"""


@pytest.mark.parametrize("flags", [[], ["--slow-call", "9s"]])
@pytest.mark.parametrize("program", [["app.py"], ["-m", "app"]])
def test_a_script_or_module_cannot_tell(project, flags, program):
    project.write(OBSERVER)
    arguments = [*program, "--", "--keep", "--help", "-m", "--store", "", "--version", "--"]
    plain = project.call(sys.executable, *arguments, input="typed")
    seen = project.cli("run", *flags, *arguments, input="typed")
    assert (seen.returncode, seen.stdout, seen.stderr) == (1, plain.stdout, plain.stderr)
    assert project.sql(COUNT, fqn="app.look") == [(1,)]


def test_a_command_takes_over_the_process_and_its_signals(project):
    process = project.spawn("run", "sh", "-c", "echo $$; kill -PIPE $$; echo survived")
    assert (process.stdout.read(), process.wait()) == (f"{process.pid}\n", -signal.SIGPIPE)


def test_children_keep_the_root_store_and_flags(project, tmp_path_factory):
    project.write("def work(): ...\nwork()\nimport left_out", "child.py")
    project.write("def work(): ...\nwork()", "left_out.py")
    script = f"cd {tmp_path_factory.mktemp('elsewhere')} && python {project.root}/child.py"
    assert project.cli("run", "--store", "record", "--exclude", "left_out", "sh", "-c", script).returncode == 0
    project.store = project.root / "record"
    assert project.sql("SELECT fqn FROM calling_contexts WHERE fqn LIKE '%.work'") == [("child.work",)]


def test_the_programs_own_sitecustomize_still_runs(project):
    project.write("MARK = 7", "site/sitecustomize.py")
    project.env["PYTHONPATH"] = str(project.root / "site")
    assert project.record("import sys\nprint(sys.modules['sitecustomize'].MARK)").stdout == "7\n"
    assert project.sql("SELECT status FROM runs") == [("succeeded",)]


def test_a_python_without_everycall_is_told_once_and_runs(project):
    venv.create(project.root / "bare", symlinks=True)
    project.write("import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'print(1)'])")
    done = project.cli("run", "bare/bin/python", "app.py")
    assert (done.returncode, done.stdout) == (0, "1\n")
    [line] = done.stderr.splitlines()
    assert "cannot import everycall" in line


def test_a_python_that_ignores_the_hook_is_reported(project):
    project.write(f"#!{sys.executable} -sE\nprint(1)", "tool")
    os.chmod(project.root / "tool", 0o755)
    for command in (["./tool"], ["python", "-E", "tool"]):
        done = project.cli("run", *command)
        assert (done.stdout, "-E skips" in done.stderr) == ("1\n", True)


def test_project_files_named_like_standard_modules(project):
    names = ["ast", "hashlib", "json", "random", "struct", "token", "typing", "zlib"]
    for name in names:
        project.write(f"print('own {name}')", f"{name}.py")
    project.write(f"import {', '.join(names[1:])}\ndef work(): ...\nwork()")
    plain = subprocess.check_output([sys.executable, "app.py"], cwd=project.root, text=True)
    seen = project.cli("run", "app.py")
    assert (seen.stdout, seen.stderr) == (plain, "")
    assert project.sql("SELECT local_definition_hash IS NOT NULL FROM functions WHERE fqn = 'app.work'") == [(True,)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Nothing to run"),
        (["absent.py"], "There is no file"),
        (["absent"], "no command 'absent' on PATH"),
        (["app"], "Did you mean app.py?"),
        (["./"], "no __main__.py"),
        (["./broken"], "#! line"),
        (["--slow-call", "soon", "app.py"], "--slow-call is 'soon'"),
    ],
)
def test_a_program_that_cannot_start_gets_cause_and_remedy(project, arguments, message):
    project.write("print('ran')")
    project.write("#!/no/such/python\n", "broken")
    os.chmod(project.root / "broken", 0o755)
    done = project.cli("run", *arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr
