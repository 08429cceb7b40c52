"""Facts, values and settings for tests that write a store without recording a program."""

import hashlib
import random
import time
from pathlib import Path

import zstandard

from everycall.evidence import columns, frames, limits, values
from everycall.evidence.facts import Call, Context, Feedback, Run
from everycall.settings import load
from everycall.spool.spool import Spool
from everycall.store.maintenance import transactions, upkeep
from everycall.store.reading import snapshot

DAY = 86_400 * 10**9


def settings(store, **changes):
    return load(store=str(store), **changes)


def session_id(name):
    return name.rjust(16, "s")


def node(body):
    return hashlib.blake2b(body, digest_size=16).digest(), body


def noise(size, seed=None):
    """Text that compresses to about half."""
    return random.Random(seed).randbytes(size // 2).hex()


def run(run_id, status="succeeded", **fields):
    return Run(
        run_id, None, "rev", "entrypoint", "app.job", 1, time.time_ns(), 5, status, 0, 1, 0, 0, 1, 1, 0, **fields
    )


def context(run_id, node_id=1, calls=1):
    return Context(run_id, "rev", node_id, calls, calls, 0, 0, 0, 1, 500, 0, 0, 0, [9, calls], False)


def call(run_id, cid, number=1, generation=0):
    now = time.time_ns()
    roles = "available", cid, "not_applicable", None, "not_applicable", None
    return Call(run_id, "rev", number, None, 1, 0, 1, None, now, now, 5, "succeeded", ["root"], *roles, generation)


class Writer:
    """A process that records jobs, sharing content within a generation as the recorder does."""

    def __init__(self, store, name="1", **changes):
        self.session = session_id(name)
        self.settings = settings(store, **changes)
        self.spool = Spool(self.settings, self.session, "rev")
        self._written = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.spool.close()

    def id(self, name):
        return f"{name}-{self.session}"

    def value(self, text):
        """The cid and new nodes of `[text]`, which takes two levels."""
        leaf = node(b'"%s"' % text.encode())
        root = node(b"[%c%s]" % (values.REFERENCE, leaf[0]))
        new = [each for each in (leaf, root) if (self.spool.generation, each[0]) not in self._written]
        self._written.update((self.spool.generation, cid) for cid, _ in new)
        return root[0], new

    def job(self, name, text="text", status="succeeded", **fields):
        """A `running` job's facts stay open."""
        run_id, generation = self.id(name), self.spool.generation
        cid, nodes = self.value(text)
        facts = {
            Run: [run(run_id, status, input_state="available", input_cid=cid, generation=generation, **fields)],
            Context: [context(run_id)],
            Call: [call(run_id, cid, generation=generation)],
        }
        self.spool.append(*(({}, facts) if status == "running" else (facts, {})), nodes)
        return run_id

    def rate(self, run_id, rating, comment="no comment"):
        cid, nodes = self.value(comment)
        about = f"{run_id}-{rating}", run_id, self.session, "user", rating, time.time_ns()
        self.spool.append({Feedback: [Feedback(*about, "available", cid, self.spool.generation)]}, {}, nodes)

    def seal(self):
        """Seal the journal, as its age would."""
        age, self.spool._journal_age = self.spool._journal_age, 0
        assert self.spool.tick()
        self.spool._journal_age = age


def rows(view, table):
    parts = [*(segment.read([table]) for segment in view.segments), view.tail([table])]
    return [row for part in parts for row in columns.rows(columns.drop_runs(part, view.erased), table)]


def stored(store, table):
    with snapshot.take(store) as view:
        found = rows(view, table)
        assert not view.damage
        return found


def texts(view):
    """Each job's text by its name, or the state that says why it is not there."""
    calls = rows(view, Call)
    loaded = values.assemble([each.args_cid for each in calls if each.args_cid], view.load_nodes)
    found = {each.run_id[:-17]: loaded.get(each.args_cid, each.args_state) for each in calls}
    assert len(found) == len(calls)
    return {name: text if isinstance(text, str) else values.parse(text)[0] for name, text in found.items()}


def stored_texts(store):
    with snapshot.take(store) as view:
        return texts(view)


def gc(store, **changes):
    with transactions.exclusive(str(store)) as work:
        limits.update(str(store), settings(store, **changes).given_limits)
        upkeep.tidy(work, thoroughly=True)


def size(store):
    return sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file())


def plain_bytes(store):
    """All that the store's files hold, decompressed."""
    parts = []
    for path in filter(Path.is_file, Path(store).rglob("*")):
        parts.append(data := path.read_bytes())
        if path.suffix in (".segment", ".pack", ".dump"):
            for tag, payload in frames.Reader(data):
                if tag in (frames.FACTS, frames.CHECKPOINT, frames.NODES, frames.DOCUMENT):
                    parts.append(zstandard.decompress(payload))
    return b"".join(parts)
