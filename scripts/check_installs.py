"""Install each distribution outside the checkout, as users do, and check its size and its main job.

It needs uv and git, and builds three times. The git URL gives the last commit, not the working tree.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RECORDER = "everycall-recorder"
LARGEST_MB = {"everycall": 120, RECORDER: 15}
PROGRAM = """
import everycall

def work(): ...

everycall.start()
work()
everycall.flush()
print(everycall.current_run_id())
"""


def call(*command: object, exit_code: int = 0) -> str:
    done = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == exit_code, f"{command} ended with {done.returncode}:\n{done.stdout}"
    return done.stdout


def wheel(source: Path, output: Path) -> Path:
    """uv builds the sdist, then the wheel from that."""
    call("uv", "build", "--python", sys.executable, "--out-dir", output, source)
    return next(output.glob("*.whl"))


def install(name: str, requirement: object, environment: Path) -> Path:
    """The `everycall` command of a new environment."""
    call("uv", "venv", "--python", sys.executable, environment)
    call("uv", "tool", "run", "--python", sys.executable, "pip", "--python", environment, "install", requirement)
    sizes = {path: path.stat().st_size / 1e6 for path in (environment / "lib").rglob("*") if path.is_file()}
    megabytes = sum(size for path, size in sizes.items() if path.suffix != ".pyc")
    print(f"{environment.name}: {megabytes:.1f} MB, and {sum(sizes.values()):.1f} MB with the bytecode that pip adds")
    assert megabytes <= LARGEST_MB[name]
    return environment / "bin/everycall"


def check(command: Path, reader: Path) -> None:
    """What `command` records and rates, `reader` answers for."""
    for launcher in (command, "run"), (command.with_name("python"),):
        run_id = call(*launcher, "app.py").strip()
        call(command, "feedback", run_id, 1)
        assert "app.work" in call(reader, "show", run_id)
        assert run_id in call(reader, "query", "--format", "csv", "SELECT run_id FROM feedback")
    assert "EVERYCALL_UPLOAD_URL" in call(command, "upload", exit_code=2)
    if command != reader:
        assert "uvx" in call(command, "runs", exit_code=2)


def main(folder: Path) -> None:
    (folder / "project").mkdir()
    os.chdir(folder / "project")
    Path("app.py").write_text(PROGRAM)
    commit = call("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    url = f"git+{ROOT.as_uri()}@{commit}#subdirectory={RECORDER}"
    with ThreadPoolExecutor() as pool:
        installs = [
            pool.submit(lambda: install("everycall", wheel(ROOT, folder / "dist"), folder / "full-wheel")),
            pool.submit(lambda: install(RECORDER, wheel(ROOT / RECORDER, folder / "small"), folder / "recorder-wheel")),
            pool.submit(install, RECORDER, f"{RECORDER} @ {url}", folder / "recorder-git"),
        ]
    for each in installs:
        check(each.result(), reader=installs[0].result())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
