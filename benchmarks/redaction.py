"""The filter's two errors: secrets that it misses in a generated set, and ordinary lines that it alters.

python benchmarks/redaction.py [--show] [--seed N] [CORPUS ...]

CPython's Lib/ is always read. A corpus is a folder of source and documents, or a `.jsonl.xz` of model traffic whose
`request` fields hold JSON bodies.
"""

import argparse
import difflib
import json
import lzma
import sys
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

from everycall import settings
from everycall.content.encode.encoder import Encoder
from everycall.evidence import values

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from planted_secrets import planted

SUFFIXES = {".py", ".js", ".ts", ".md", ".rst", ".c", ".h", ".go", ".rs", ".sh", ".toml", ".yaml", ".yml", ".html"}


def stored(encoder: Encoder, value: object) -> bytes:
    encoder.forget()
    cid = encoder.encode_plain(value)[1]
    nodes = dict(encoder.drain())
    return values.assemble([cid], lambda _: nodes)[cid]


def lines_of(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from lines_of(item)
    else:
        yield from str(value).split("\n")


def documents(corpus: Path) -> Iterator[object]:
    if corpus.is_file():
        with lzma.open(corpus) as lines:
            requests = [json.loads(line).get("request") or "" for line in lines]
        for request in requests:
            try:
                yield json.loads(request)
            except ValueError:
                yield request
    for folder, folders, names in corpus.walk(follow_symlinks=True):
        folders[:] = sorted(set(folders) - {"site-packages"})
        yield from ((folder / name).read_text(errors="replace") for name in names if Path(name).suffix in SUFFIXES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", nargs="*", type=Path)
    parser.add_argument("--show", action="store_true", help="print each miss and each altered line")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    encoder = Encoder(settings.load())

    cases = list(planted(options.seed, 50_000))
    missed = [value for secret, value in cases if secret.encode() in stored(encoder, value)]
    print(*(f"  {value!r}\n" for value in missed if options.show), sep="", end="")
    print(f"secrets: {len(missed):,} of {len(cases):,} missed")

    for corpus in (Path(sysconfig.get_path("stdlib")), *options.corpora):
        total = altered = size = 0
        seconds = 0.0
        for document in documents(corpus):
            started = time.thread_time()
            result = encoder.scrub(document) if isinstance(document, str) else values.parse(stored(encoder, document))
            seconds += time.thread_time() - started
            before = list(lines_of(document))
            total, size = total + len(before), size + sum(map(len, before))
            if result != document:
                changes = difflib.SequenceMatcher(None, before, list(lines_of(result))).get_opcodes()
                lost = [line for kind, start, end, _, _ in changes if kind != "equal" for line in before[start:end]]
                altered += len(lost)
                print(*(f"  {line[:200]}\n" for line in lost if options.show), sep="", end="")
        rate, speed = altered / total * 10_000, seconds / size * 1e9
        print(f"{corpus}: {altered:,} of {total:,} lines altered, {rate:.2f} in 10,000; {speed:.1f} ms for each MB")


if __name__ == "__main__":
    main()
