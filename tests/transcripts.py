"""Run the manual's `console` blocks in a shell. `python tests/transcripts.py` rewrites the output that is stale.

A `python` block whose first line is `# NAME.py` is saved under that name. The tutorial starts in a clone, and every
other page in a copy of the folder that the tutorial leaves. In shown output, a line of `...` stands for any lines.
"""

import re
import shlex
import shutil
import tempfile
from pathlib import Path

from project import FAULT, Project

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```console" in page.read_text()]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# A command goes on over lines while a double quote is open.
STEP = re.compile(r'^\$ ((?:[^"\n]|"[^"]*")+)\n((?:(?!\$ ).*\n)*)', re.MULTILINE)
VARYING = {
    "TIME": r"\d{4}-\d\d-\d\d[ T][\d:.]+Z?",
    "DURATION": r"[\d.]+ (ns|us|ms|s)\b( +\d+%)?",
    "ID": r"\b[0-9a-f]{12,}\b",
    "-": r"--+",
    " ": r"(?<=\S) +",
}


def masked(text):
    """The text without its ids and times, or the column widths that follow from them."""
    for name, pattern in VARYING.items():
        text = re.sub(pattern, name, text)
    return "".join(f"{line.strip()}\n" for line in text.splitlines())


def agrees(shown, printed):
    parts = re.split(r"^\.\.\.\n", masked(shown), flags=re.MULTILINE)
    return re.fullmatch("(?:.*\n)*".join(map(re.escape, parts)), masked(printed)) is not None


def start_in_a_clone(home):
    project = Project(home / "clone")
    shutil.copytree(ROOT / "examples", project.root / "examples", ignore=shutil.ignore_patterns(".everycall"))
    project.env["HOME"] = str(home)
    return project


def start_after_the_tutorial(home, folder):
    project = Project(folder)
    shutil.copytree(home / "tour", folder, dirs_exist_ok=True)
    return project


def run(page, project):
    """For each command: its text, where the page shows its output, that output, and what it really printed."""
    text, script, steps = page.read_text(), ["exec 2>&1"], []
    for block in BLOCK.finditer(text):
        if block[1] == "console":
            for step in STEP.finditer(text, *block.span(2)):
                steps.append(step)
                script += [step[1], r"""status=$?; printf '\0'; (exit $status)"""]
        elif name := re.match(r"# (\w+\.py)\n", block[2]):
            script.append(f"printf %s {shlex.quote(block[2])} > {name[1]}")
    printed = project.call("bash", "-c", "\n".join(script), input="").stdout
    assert FAULT not in printed, printed
    outputs = printed.replace(str(project.root.resolve()), "~/tour").split("\0")[:-1]
    return [(step[1], step.span(2), step[2], output) for step, output in zip(steps, outputs, strict=True)]


def refresh(page, project):
    text = page.read_text()
    for command, (start, end), shown, printed in reversed(run(page, project)):
        if not agrees(shown, printed):
            print(f"{page.name}: {command}")
            text = text[:start] + printed + text[end:]
    page.write_text(text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        home = Path(temporary)
        refresh(TUTORIAL, start_in_a_clone(home))
        for page in PAGES:
            if page != TUTORIAL:
                refresh(page, start_after_the_tutorial(home, home / page.stem))
