"""Kill writers, compaction and erasure at random moments, checking the store after each kill.

The store must always open undamaged, hold every run whose flush had returned, hold none twice, and give each its own
value. Once an erasure has begun, none of its runs may be seen.

    python benchmarks/faults.py [KILLS] [SEED]
"""

import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import made_up

from everycall.evidence import tombstones
from everycall.evidence.facts import Context, Run
from everycall.spool import spool
from everycall.store.maintenance import erasure, merging, transactions, upkeep
from everycall.store.reading import snapshot
from everycall.store.reading.verification import verify

WRITERS = 2
SUBJECTS = 50
# Every check reads the whole store.
KILLS_PER_STORE = 40


def text_of(name):
    """Every third value is also written by other processes."""
    number = int(name.rpartition("_")[2])
    return f"common {number}" if number % 3 == 0 else f"own {name}"


def subject_of(name):
    return f"subject {random.Random(name).randrange(SUBJECTS)}"


def write(store, acknowledgements):
    spool.JOURNAL_BYTES, spool.GENERATION_NODES, merging.FAN_IN, upkeep.INTERVAL = 4096, 40, 4, 10**8
    writer = made_up.Writer(store, os.urandom(6).hex())
    with writer, open(acknowledgements, "ab", buffering=0) as log:
        for number in range(random.randrange(5, 80)):
            name = f"{writer.session}_{number}"
            writer.job(name, text_of(name), "running", subject=subject_of(name))
            log.write(f"{name}\n".encode())
            writer.spool.tick()
            writer.job(name, text_of(name), subject=subject_of(name))
            if writer.spool.tick():
                upkeep.upkeep(writer.settings)
            time.sleep(0.002)
    upkeep.upkeep(writer.settings, exiting=True)


def compact(store):
    made_up.gc(store)


def erase(store, subject):
    with snapshot.take(store) as view:
        selection = erasure.select(view, "subject", subject)
    with transactions.exclusive(str(store)) as work:
        erasure.begin(work, selection)
        for tombstone in tombstones.pending(str(store)):
            erasure.finish(work, tombstone, 5)


def start(job, *arguments):
    if pid := os.fork():
        return pid
    try:
        random.seed()
        job(*arguments)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def kill(pid):
    """Whether it was still running."""
    os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL), "a process failed by itself"
    return code != 0


def check(store, acknowledgements, doomed_subjects):
    """Writers go on meanwhile. Returns the number of runs."""
    flushed = acknowledgements.read_text().split("\n")[:-1]
    denied_before = tombstones.erased_among(str(store), {f"{name}-{name[:16]}" for name in flushed})
    with snapshot.take(store) as view:
        texts = made_up.texts(view)
        runs, contexts = (Counter(row.run_id for row in made_up.rows(view, table)) for table in (Run, Context))
        assert not view.damage, view.damage
    assert runs == contexts == Counter(f"{name}-{name[:16]}" for name in texts), "a run is counted twice, or in part"
    assert all(text == text_of(name) for name, text in texts.items()), "a value is lost or wrong"
    assert denied_before.isdisjoint(runs), "an erased run is back"
    absent = {f"{name}-{name[:16]}" for name in flushed if name not in texts}
    assert absent == tombstones.erased_among(str(store), absent), "a flushed run is lost"
    assert all(subject_of(run_id[:-17]) in doomed_subjects for run_id in absent), "the wrong run was erased"
    return len(runs)


def torment(draw, kills, wanted):
    """Returns how many runs and finished erasures the store ends with."""
    doomed = set()
    longest = dict.fromkeys(("writer", "compaction", "erasure"), 0.05)
    with tempfile.TemporaryDirectory() as folder:
        store, acknowledgements = Path(folder, "store"), Path(folder, "acknowledged")
        acknowledgements.touch()
        made_up.Writer(store).spool.close()
        writers = []
        try:
            while kills.total() < wanted:
                # Those that ended by themselves make room for new ones.
                for pid in list(writers):
                    ended, status = os.waitpid(pid, os.WNOHANG)
                    if ended:
                        writers.remove(pid)
                        assert status == 0, "a writer failed by itself"
                writers += [start(write, store, acknowledgements) for _ in range(WRITERS - len(writers))]
                victim = draw.choice(list(longest))
                if victim == "writer":
                    pid = writers.pop(draw.randrange(WRITERS))
                elif victim == "compaction":
                    pid = start(compact, store)
                else:
                    doomed.add(subject := f"subject {draw.randrange(SUBJECTS)}")
                    pid = start(erase, store, subject)
                time.sleep(draw.uniform(0, longest[victim]))
                killed = kill(pid)
                kills[victim] += killed
                # The delay follows how long the job takes, so that kills land in all of its steps.
                longest[victim] = min(longest[victim] * (1.1 if killed else 0.7), 2)
                check(store, acknowledgements, doomed)
        finally:
            for pid in writers:
                kill(pid)
        made_up.gc(store)
        runs = check(store, acknowledgements, doomed)
        with snapshot.take(store) as view:
            report = verify(view)
        assert (report.damage, report.missing_nodes, tombstones.pending(str(store))) == ([], 0, [])
        return Counter(runs=runs, erasures=len(tombstones.finished(str(store))))


def main(wanted=200, seed=1):
    draw, kills, totals = random.Random(seed), Counter(), Counter()
    while kills.total() < wanted:
        totals += torment(draw, kills, min(wanted, kills.total() + KILLS_PER_STORE))
    for victim, count in kills.items():
        print(f"{victim:<12}{count:>5} kills")
    print(f"{totals['runs']:,} runs intact; {totals['erasures']} erasures finished")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
