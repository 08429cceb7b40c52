# cython: binding=False
"""A run's calling-context tree, and the bounds on its size."""

import cython
from cython import NULL, cast, p_void, pointer, sizeof
from cython.cimports.cpython.ref import Py_XDECREF, Py_XINCREF
from cython.cimports.everycall.recorder.issues import count_issue
from cython.cimports.everycall.recorder.monitor.functions import Function, Site, synthetic
from cython.cimports.everycall.recorder.monitor.interpreter import ObjectPointer, PyObject_GC_UnTrack
from cython.cimports.everycall.recorder.monitor.structs import (
    INLINE_BUCKETS,
    ROOT_EDGE,
    SPAWN_EDGE,
    Node,
    NodePointer,
    mix,
)
from cython.cimports.everycall.recorder.runs import Run, session
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcpy

from everycall.recorder import faults

FOLD_DEPTH = cython.declare(cython.int, 512)
FOLD_CONTEXTS = cython.declare(cython.int, 4096)
MOST_CONTEXTS = cython.declare(cython.int, 65536)
BUCKET_BITS = cython.declare(cython.int, 8)
SPARE_BUCKETS = cython.declare(cython.uint, 4)

last_serial = cython.declare(uint64_t, 0)


@cython.cfunc
def add_node(run: Run, parent: NodePointer, function: Function, path: uint64_t, edge: cython.int) -> NodePointer:
    global last_serial
    node: NodePointer = cast(NodePointer, calloc(1, sizeof(Node)))
    if not node:
        raise MemoryError
    last_serial += 1
    node.serial, node.run_number, node.edge, node.parent = last_serial, run.number, edge, parent
    node.run, node.function = cast(ObjectPointer, run), cast(ObjectPointer, function)
    Py_XINCREF(node.function)
    node.path = path >> 1
    node.id = node.path ^ run.function.id
    node.depth = parent.depth + 1 if parent else 0
    node.next_in_run, run.nodes = run.nodes, node
    run.contexts += 1
    return node


def plant_root(run: Run) -> NodePointer:
    run.root = add_node(run, NULL, run.function, 0, ROOT_EDGE)
    return run.root


def child_of(parent: NodePointer, function: Function, site: Site | None, edge: cython.int) -> NodePointer:
    """The node that counts calls of the function from this site, which is a new one while the bounds allow."""
    site_id: uint64_t = 0 if site is None else site.id
    path: uint64_t = mix(mix(mix(parent.path) ^ function.id) + 4 * site_id + edge)
    node: NodePointer = parent.child
    while node:
        if node.path == path >> 1:
            return node
        node = node.sibling
    run: Run = cast(Run, parent.run)
    if parent.depth >= FOLD_DEPTH or run.contexts >= FOLD_CONTEXTS:
        node = parent
        while node:
            # A spawn folds only into a spawn, where its thread is counted.
            if cast(Function, node.function).id == function.id and (edge != SPAWN_EDGE or node.edge == SPAWN_EDGE):
                node.folded = True
                return node
            node = node.parent
    if run.contexts >= MOST_CONTEXTS:
        return overflow_node(run, function, edge)
    node = add_node(run, parent, function, path, edge)
    node.site = NULL if site is None else cast(ObjectPointer, site)
    Py_XINCREF(node.site)
    node.sibling, parent.child = parent.child, node
    return node


@cython.cfunc
def overflow_node(run: Run, function: Function, edge: cython.int) -> NodePointer:
    path: uint64_t = mix(~(4 * function.id + edge))
    if run.overflow is None:
        run.overflow = {}
    if path not in run.overflow and len(run.overflow) >= MOST_CONTEXTS:  # only generated code has so many functions
        count_issue(run, "profiler", "structure", "too_many_functions")
        function = synthetic("<other functions>")
        path = mix(~(4 * function.id + edge))
    if path not in run.overflow:
        node: NodePointer = add_node(run, run.root, function, path, edge)
        node.overflow = True
        run.overflow[path] = cast(cython.size_t, node)
    return cast(NodePointer, cast(cython.size_t, run.overflow[path]))


def touch(node: NodePointer) -> cython.void:
    """Have the next flush write this node."""
    if not node.dirty:
        run: Run = cast(Run, node.run)
        node.dirty, node.next_dirty, run.dirty = True, run.dirty, node
        run.changed()


def count_in_new_bucket(node: NodePointer, bucket: cython.uint) -> cython.void:
    """A histogram spans only the buckets that it has seen, so most fit inside their node."""
    if not node.bucket_count:
        node.buckets, node.first_bucket, node.bucket_count = node.inline_buckets, max(bucket, 1) - 1, INLINE_BUCKETS
    else:
        first: cython.uint = min(node.first_bucket, max(bucket, SPARE_BUCKETS) - SPARE_BUCKETS)
        count: cython.uint = max(node.first_bucket + node.bucket_count, bucket + SPARE_BUCKETS) - first
        wider = cast(pointer(uint64_t), calloc(count, sizeof(uint64_t)))
        if not wider:
            faults.report(MemoryError())
            return
        memcpy(wider + (node.first_bucket - first), node.buckets, node.bucket_count * sizeof(uint64_t))
        free_buckets(node)
        node.buckets, node.first_bucket, node.bucket_count = wider, first, count
    node.buckets[bucket - node.first_bucket] += 1


def histogram_of(node: NodePointer) -> list[int]:
    entries = []
    index: cython.uint
    for index in range(node.bucket_count):
        if node.buckets[index]:
            entries.append(node.buckets[index] << BUCKET_BITS | node.first_bucket + index)
    PyObject_GC_UnTrack(cast(p_void, entries))  # so that a flush does not set off full collections
    return entries


def rename_root(run: Run, function: Function) -> cython.void:
    run.function = function
    Py_XINCREF(cast(ObjectPointer, function))
    Py_XDECREF(run.root.function)
    run.root.function = cast(ObjectPointer, function)
    node: NodePointer = run.nodes
    while node:
        node.id = node.path ^ function.id
        node = node.next_in_run


@cython.cfunc
@cython.exceptval(check=False)
def free_buckets(node: NodePointer) -> cython.void:
    if cast(p_void, node.buckets) != cast(p_void, node.inline_buckets):
        free(node.buckets)


def put_away(run: Run) -> None:
    """Free a run that is written for the last time, or dropped."""
    run.over, run.attached, run.issues, run.undecided = True, None, None, None
    run.ledger = None
    del session.runs[run.number]
    while run.nodes:
        node: NodePointer = run.nodes
        run.nodes = node.next_in_run
        free_buckets(node)
        Py_XDECREF(node.function)
        Py_XDECREF(node.site)
        free(node)
    run.root = run.dirty = NULL
