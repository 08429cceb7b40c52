"""Describe the paths, functions and call sites that the revision's dictionary does not hold yet."""

from __future__ import annotations

from typing import TYPE_CHECKING

from everycall.evidence import facts
from everycall.recorder.foreign import ForeignFunction
from everycall.recorder.identity.definitions import Definitions
from everycall.recorder.writing import collect

if TYPE_CHECKING:
    from everycall.recorder.monitor.functions import Function, Site
    from everycall.recorder.runs import Batch
    from everycall.recorder.writing.collect import NewPath


class Dictionary:
    def __init__(self, process_started_at: int, root: str) -> None:
        self._root = root
        self._definitions = Definitions(process_started_at)

    def add(self, batch: Batch, new_paths: list[NewPath]) -> None:
        unknown = [entry for entry in new_paths if not batch.spool.knows(facts.Path, entry[0].node_id)]
        for path, _, _ in unknown:
            batch.add(path, True)
        for function in {function.id: function for _, function, _ in unknown}.values():
            if not batch.spool.knows(facts.Function, function.id):
                batch.add(self._function(batch.revision_id, function), True)
        for site in {site.id: site for _, _, site in unknown if site is not None}.values():
            if not batch.spool.knows(facts.CallSite, site.id):
                batch.add(self._site(batch.revision_id, site), True)
        if batch.spool.outgrows_dictionary():
            collect.forget_described()

    def _function(self, revision_id: str, function: Function) -> facts.Function:
        fact = facts.Function(revision_id, function.id, function.fqn, function.kind, "recorder")
        fact.capture_inputs, fact.capture_output, fact.capture_error, fact.promote_on_error = function.captures()
        if (source := function.source) is not None and (code := function.code) is not None:
            fact.origin, fact.module, fact.source_path = source.origin, source.module, source.path
            fact.source_line = code.co_firstlineno
            fact.local_definition_hash, fact.source_start, fact.source_end = self._definitions.describe(source, code)
        elif isinstance(function, ForeignFunction):
            fact.origin, fact.module = "project", function.package
            function.describe(fact, self._root)
        return fact

    def _site(self, revision_id: str, site: Site) -> facts.CallSite:
        source, line, *rest = site.position()
        return facts.CallSite(revision_id, site.id, source.path, line, *self._definitions.span(source, line, *rest))
