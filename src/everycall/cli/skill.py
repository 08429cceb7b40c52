"""Print the skill file that teaches a coding agent to query the record, or install it.

examples:
  everycall skill --install                    into .claude/skills/everycall/ in this project
  everycall skill --install .agents/skills     into another agent's folder of skills
"""

import argparse
import hashlib
import os
import sys
from importlib.resources import files
from pathlib import Path

from everycall import settings
from everycall.catalog import RELATIONS, Relation
from everycall.catalog.relations import baml
from everycall.errors import EverycallError
from everycall.export.delivery import ORDINARY, whole_file

USUAL_FOLDER = ".claude/skills"
_SEAL = "\n<!-- Written by `everycall skill`. Checksum: "


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--install", nargs="?", const="", metavar="DIR", help="write DIR/everycall/SKILL.md")
    parser.add_argument("--force", action="store_true", help="with --install: replace a file that has been edited")


def main(arguments: argparse.Namespace) -> int:
    if arguments.install is None:
        sys.stdout.write(skill_text())
        return 0
    folder = os.path.expanduser(arguments.install) or Path(settings.load().root, USUAL_FOLDER)
    path = Path(folder, "everycall", "SKILL.md").absolute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        present = path.read_text("utf-8-sig", "replace") if path.exists() else None
    except OSError as error:
        raise EverycallError(f"{path} cannot be written ({error.strerror}). Give --install another folder.") from None
    if present and present != with_checksum(present.partition(_SEAL)[0]) and not arguments.force:
        raise EverycallError(f"{path} has been edited, or is not everycall's. Pass --force to replace it.")
    with whole_file(path, ORDINARY) as file:
        file.write(with_checksum(skill_text()).encode())
    print(f"Installed {path}")
    return 0


def skill_text() -> str:
    # The `baml query` tables repeat the others under other names, so the list leaves them to --schema.
    listed = [each for each in RELATIONS.values() if not each.internal and each not in baml.RELATIONS]
    return files(__package__).joinpath("skill.md").read_text("utf-8").replace("{tables}", "\n".join(map(_line, listed)))


def _line(relation: Relation) -> str:
    values = "".join(f" *{column.name}" for column in relation.columns if column.is_value)
    return f"- `{relation.name}`: {relation.grain}{values}"


def with_checksum(text: str) -> str:
    """The checksum lets a later install tell an older version of the file from one that holds the user's edits."""
    return f"{text}{_SEAL}{hashlib.sha256(text.encode()).hexdigest()[:12]} -->\n"
