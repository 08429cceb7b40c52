"""Reduce gitleaks' rules to the table that the filter reads. Take both files from a checkout of its latest release.

python scripts/refresh_secret_rules.py GITLEAKS/config/gitleaks.toml GITLEAKS/LICENSE VERSION
"""

import re
import string
import sys
import textwrap
import tomllib
from collections import defaultdict
from pathlib import Path
from re import _parser  # type: ignore[attr-defined]
from typing import Any

TABLE = Path(__file__).parent.parent / "src/everycall/content/redact/gitleaks.py"
# The filter has rules of its own for these, and `s.` starts too much code.
LEFT_OUT = ("ey", "s.", "curl", "http", "hooks", "-", "_", "<", "kind", "data", '"', "'")
NOT_VENDORS = {
    "generic",
    "private",
    "curl",
    "age",
    "new",
    "defined",
    "linear",
    "square",
    "kubernetes",
    "readme",
    "lob",
    "harness",
}


def parse(pattern: str) -> list[Any]:
    """Python's tree for a Go pattern, without the test of what follows the secret."""
    pattern = pattern.removesuffix(r"""(?:[\x60'"\s;]|\\[nr]|$)""").replace("[:alnum:]", "a-zA-Z0-9")
    pattern = re.sub(r"\(\?:\[[^(]*\|\\[zb]\)$|\(\?i\)", "", pattern).replace(r"\z", "$")
    pattern = pattern.replace(r"\w{", r"[\w]{").replace(r"\w", "a-zA-Z0-9_")
    return list(_parser.parse(pattern))


def starts(items: list[Any], prefix: str = "") -> list[tuple[str, list[Any]]]:
    """Each literal text that a match can start with, and the pattern that follows it."""
    if not items:
        return []
    (kind, argument), rest = items[0], items[1:]
    match str(kind):
        case "AT":
            return starts(rest, prefix)
        case "LITERAL":
            return starts(rest, prefix + chr(argument))
        case "SUBPATTERN":
            return starts([*argument[3], *rest], prefix)
        case "BRANCH" if len(prefix) < 4:
            return [found for branch in argument[1] for found in starts([*branch, *rest], prefix)]
        case "IN" if len(prefix) < 4 and all(str(member) == "LITERAL" for member, _ in argument):
            return [found for member in argument for found in starts([member, *rest], prefix)]
    return [(prefix, items)]


def characters(tree: Any) -> set[str]:
    """All that a pattern's literals and ranges hold."""
    if not isinstance(tree, list | tuple | _parser.SubPattern):
        return set()
    if len(tree) == 2 and str(tree[0]) in ("LITERAL", "RANGE"):
        first, last = tree[1] if str(tree[0]) == "RANGE" else (tree[1], tree[1])
        return set(map(chr, range(first, last + 1)))
    return set().union(*map(characters, tree))


def main(config: str, licence: str, version: str) -> None:
    rules = [rule for rule in tomllib.loads(Path(config).read_text())["rules"] if "regex" in rule]
    shapes: defaultdict[str, set[str]] = defaultdict(set)
    for rule in rules:
        for prefix, rest in starts(parse(rule["regex"])):
            if len(prefix) >= 2 and not prefix.startswith(LEFT_OUT):
                least, most = _parser.SubPattern(_parser.State(), rest).getwidth()
                signs = "".join(sorted(characters(rest) & set(string.punctuation) - {"\\"}))
                # Letters alone also start words and hashes, so such a key must have its exact length.
                is_exact = prefix.isalnum() and least == most
                shapes[signs].add(f"{prefix}{'=' if is_exact else '>'}{least}")
    vendors = {rule["id"].partition("-")[0] for rule in rules} - NOT_VENDORS

    def block(words: set[str], indent: str) -> str:
        return f"\n{indent}".join(textwrap.wrap(" ".join(sorted(words)), 96, break_on_hyphens=False))

    notice = textwrap.indent(Path(licence).read_text().strip(), "# ").replace("\n\n", "\n#\n")
    rows = "".join(f'    "{signs}": """{block(shapes[signs], " " * 8)}""",\n' for signs in sorted(shapes))
    TABLE.write_text(
        f'"""Key shapes and vendors from gitleaks {version}, written by scripts/refresh_secret_rules.py."""\n\n'
        f"# https://github.com/gitleaks/gitleaks\n#\n{notice}\n\n"
        "# By the signs that a key holds besides letters and digits: its prefix, and exactly (=) or at least (>) how\n"
        f"# many characters follow.\nSHAPES = {{\n{rows}}}\n"
        f'VENDORS = """{block(vendors, " " * 4)}"""\n'
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
