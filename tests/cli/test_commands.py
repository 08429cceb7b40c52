import pytest

from everycall.cli import COMMANDS


def test_with_no_command_it_lists_them(project):
    bare, asked = project.cli(), project.cli("--help")
    assert (bare.returncode, asked.returncode, bare.stderr) == (2, 0, asked.stdout)
    assert all(summary in asked.stdout for summary in COMMANDS.values())


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("app.py", "everycall run 'app.py'"),
        ("quer", "Did you mean query?"),
        ("-- runs", "everycall --help"),
        ("runs --bogus", "[--failed]"),
        ("run --slow 5 app.py", "everycall run: error: unrecognized arguments: --slow"),
    ],
)
def test_a_slip_gets_its_remedy(project, typed, said):
    done = project.cli(*typed.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr
