# cython: binding=False
"""The table of live calls, keyed by frame address, and the state that only some calls need.

There is no shadow stack: parents are found on CPython's own chain of frames. A `Call` is recycled, and its
memory stays mapped, so a stale pointer to one is safe to read, and its id tells whether it is still the same call.
"""

from types import AsyncGeneratorType, CoroutineType, GeneratorType

import cython
from cython import NULL, cast, p_void, sizeof
from cython.cimports.cpython.ref import Py_INCREF
from cython.cimports.everycall.recorder.core.calls import table
from cython.cimports.everycall.recorder.core.structs import AWAITING, FREE, HAS_EXTRAS, HELD, Call, CallPointer
from cython.cimports.everycall.recorder.platform.clock import now
from cython.cimports.everycall.recorder.platform.interpreter import ObjectPointer
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.string import memset
from cython.cimports.posix.mman import MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap

STATE_ATTRIBUTES = {
    GeneratorType: ("gi_suspended", "gi_frame"),
    CoroutineType: ("cr_suspended", "cr_frame"),
    AsyncGeneratorType: ("ag_suspended", "ag_frame"),
}
SLAB_BYTES = cython.declare(cython.size_t, 64 << 10)
SLABS_KEPT = cython.declare(cython.Py_ssize_t, 4)

# The addresses of the slabs that are in use, and of those that were given back.
slabs = cython.declare(list, [])
empty_slabs = cython.declare(list, [])


@cython.no_gc
@cython.cclass
class Extras:
    """A call's retained record, link, hosted runs and waits, where it has any."""


@cython.cclass
class Hosting:
    """A run that a block opened inside a call. The call's children, and their time, go to the run's root."""


def allocate() -> CallPointer:
    """Make sure that there is a spare call, and return it."""
    if not table.spare:
        slab: CallPointer = cast(CallPointer, cast(cython.size_t, empty_slabs.pop())) if empty_slabs else NULL
        slab = slab or map_slab(NULL)
        slabs.append(cast(cython.size_t, slab))
        link_slab(slab)
    return table.spare


@cython.cfunc
def map_slab(place: CallPointer) -> CallPointer:
    """Zeroed memory, which takes no room until it is written to."""
    flags: cython.int = MAP_PRIVATE | MAP_ANONYMOUS | (MAP_FIXED if place else 0)
    slab: p_void = mmap(place, SLAB_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0)
    if slab == MAP_FAILED:
        raise MemoryError
    return cast(CallPointer, slab)


@cython.cfunc
@cython.exceptval(check=False)
def link_slab(slab: CallPointer) -> cython.void:
    index: cython.size_t
    for index in range(SLAB_BYTES // sizeof(Call)):
        call: CallPointer = slab + index
        call.next_allocated, table.allocated = table.allocated, call
        if call.state == FREE:
            call.next, table.spare = table.spare, call


def give_back_slabs() -> None:
    """Let go of what a burst of calls took, so that no flush has to walk it. It still reads as free calls."""
    if len(slabs) <= SLABS_KEPT:
        return
    kept, table.spare, table.allocated = [], NULL, NULL
    index: cython.size_t
    for place in slabs:
        slab: CallPointer = cast(CallPointer, cast(cython.size_t, place))
        in_use: cython.bint = len(kept) < SLABS_KEPT
        for index in range(SLAB_BYTES // sizeof(Call)):
            in_use = in_use or slab[index].state != FREE
        if in_use:
            kept.append(place)
            link_slab(slab)
        else:
            empty_slabs.append(place)
            map_slab(slab)
    slabs[:] = kept


def next_id() -> int:
    table.last_id += 1
    return int(table.last_id)


def calls_begun() -> int:
    """A number that grows with every call."""
    return int(table.last_id)


def forget_all() -> None:
    """In a forked child, every live call is the parent's to finish."""
    call: CallPointer = table.allocated
    while call:
        call.id = 0
        call = call.next_allocated
    memset(table.slots, 0, sizeof(table.slots))
    table.spare = table.allocated = NULL
    slabs.clear()


def extras_of(call: CallPointer) -> Extras:
    if not call.extras:
        extras: Extras = Extras.__new__(Extras)
        Py_INCREF(extras)
        call.extras = cast(ObjectPointer, extras)
        call.traits |= HAS_EXTRAS
    return cast(Extras, call.extras)


def begin_wait(call: CallPointer) -> cython.void:
    """Count the call's own time as waiting until `end_wait`. Waits may nest."""
    extras: Extras = extras_of(call)
    extras.waits += 1
    if extras.waits == 1:
        extras.waiting_since, extras.inner_before_wait = now(), call.inner


def end_wait(call: CallPointer, at: int64_t) -> cython.void:
    extras: Extras = extras_of(call)
    if extras.waits:
        extras.waits -= 1
        if not extras.waits:
            call.waited += max(0, at - extras.waiting_since - (call.inner - extras.inner_before_wait))


def host(hosting: Hosting, call: CallPointer, at: int64_t) -> cython.void:
    extras: Extras = extras_of(call)
    if extras.hosted is None:
        extras.hosted = []
    extras.hosted.append(hosting)
    hosting.host, hosting.thread, hosting.anchor = call, call.thread, call.anchor
    hosting.since, hosting.inner, hosting.waited = at, call.inner, call.waited
    call.under, call.thread, call.anchor = hosting.root.node, 0, hosting.root.id


def unhost(hosting: Hosting, at: int64_t) -> cython.void:
    """Move what the call was charged meanwhile to the root. To the call, all of it was waiting for that run."""
    call: CallPointer = hosting.host
    if not call:
        return
    hosting.host = NULL
    hosted = cast(Extras, call.extras).hosted
    position: cython.Py_ssize_t = hosted.index(hosting)
    del hosted[position]
    if position < len(hosted):  # blocks may be left out of order
        later: Hosting = hosted[position]
        later.thread, later.anchor = hosting.thread, hosting.anchor
        return
    hosting.root.inner += call.inner - hosting.inner
    hosting.root.waited += call.waited - hosting.waited
    call.inner, call.waited = hosting.inner, hosting.waited + at - hosting.since
    call.under, call.thread, call.anchor = acting(call).node, hosting.thread, hosting.anchor


def acting(call: CallPointer) -> CallPointer:
    """The call, or the root of the run that it has open."""
    if call.extras != NULL and cast(Extras, call.extras).hosted:
        return cast(Hosting, cast(Extras, call.extras).hosted[-1]).root
    return call


def has_lost_frame(call: CallPointer) -> cython.bint:
    """Whether a suspended call's generator is gone, or was closed with no event, as Python 3.13.0 may do."""
    if not call.weak or call.state not in (AWAITING, HELD):
        return False
    generator = cast(object, call.weak)()
    if generator is None:
        return True
    suspended, frame = STATE_ATTRIBUTES[type(generator)]
    return not getattr(generator, suspended) and getattr(generator, frame) is None
