"""How fast SQL reads values from a store.

Every run of the made-up store has different arguments, so each one is loaded. Times are CPU, the least of a few tries.
"""

import time

from figures import Figure
from queries import store_of

import everycall

RUNS = 200_000
QUERIES = {
    "equality on a path": "SELECT count(*) FROM runs WHERE input['plan'] = 'pro'",
    "LIKE on a path": "SELECT count(*) FROM runs WHERE input['question'] LIKE '%order 7%'",
    "search of all text": "SELECT count(*) FROM runs WHERE value_text(input) LIKE '%order 7%'",
    "grouping by a path": "SELECT input['plan'], count(*) FROM runs GROUP BY 1",
}


def rate(sql, store):
    started = time.process_time()
    reads = everycall.query(sql, source=store).outcome["valueEvaluations"]["attempted"]
    assert reads >= RUNS, f"only {reads} values were read"
    return RUNS / (time.process_time() - started)


def rates():
    store = store_of(RUNS)
    for name, sql in QUERIES.items():
        yield Figure(f"value predicate: {name}", max(rate(sql, store) for _ in range(3)), "values/s", at_least=200_000)
