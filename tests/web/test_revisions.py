from stores import Store, context, dictionary, fact, node_id, run_id

from everycall.evidence import facts
from everycall.evidence.facts import BUCKET_BITS
from everycall.reports import revisions


def test_merging_contexts_changes_no_figure_of_a_function(project):
    store, rows = Store(project.store), dictionary("job", "job/ask", "job/ask@2")
    # The first three runs are alike, and only the last calls `ask` from two places.
    for number, bucket in enumerate((40, 40, 40, 60)):
        run = {"run_id": run_id(number)}
        rows.append(fact(facts.Run, **run))
        for path in ("job/ask", "job/ask@2")[: 1 + (number == 3)]:
            histogram = [2 << BUCKET_BITS | bucket]
            rows.append(context(path, calls_started=2, calls_errored=int(number == 3), histogram=histogram, **run))
            rows.append(fact(facts.Usage, node_id=node_id(path), llm_calls=2, input_tokens=10 * number, **run))
    for number, rating in ((0, 1.0), (1, 1.0), (3, -0.5)):
        rows.append(fact(facts.Feedback, feedback_id=str(number), run_id=run_id(number), rating=rating))
    store.write(*rows)
    quantiles = "duration_quantile(duration_histogram, 0.5), duration_quantile(duration_histogram, 0.95)"
    [(p50, p95)] = store.sql(f"SELECT {quantiles} FROM calling_contexts")
    compared = revisions.COMPARED.format(where="true")
    [found] = store.query(compared + revisions.FUNCTIONS, a="rev", b="rev").rows
    assert p50 < p95
    expected = {"name": "app.ask", "calls": 10, "failure_rate": 0.2, "p50": p50, "p95": p95, "tokens": 9, "rating": 0.5}
    assert {name: found[name] for name in expected} == expected
