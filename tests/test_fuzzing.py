"""The first few cases of each fuzz target. `benchmarks/fuzz.py` runs them for longer."""

import random

import pytest
from fuzzing import content, files, queries

CASES = {
    files.read_and_tidy: 20,
    files.query: 1,
    files.upload: 50,
    content.nodes: 10,
    content.wire: 300,
    content.redaction: 300,
    content.streams: 300,
    queries.mutated: 20,
    queries.answers: 10,
}


@pytest.mark.parametrize("target", CASES, ids=lambda target: target.__name__)
def test_nothing_is_found(target, tmp_path):
    for seed in range(CASES[target]):
        (folder := tmp_path / str(seed)).mkdir()
        target(random.Random(seed), folder)
