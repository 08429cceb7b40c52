# cython: binding=False
"""Decide whom running code works for: a caller on its own stack, or else whoever spawned its logical thread.

A link says where work was spawned. It reaches the work in one of three ways: in the copy of the spawner's
context, planted on the frame at the bottom of a thread, or by the identity of a task's coroutine.
"""

from __future__ import annotations

import sys
from _contextvars import ContextVar, copy_context

import cython
from cython import NULL, cast, p_void
from cython.cimports.cpython.contextvars import PyContextVar_Reset, PyContextVar_Set, get_value_no_default
from cython.cimports.everycall.recorder.issues import count_issue
from cython.cimports.everycall.recorder.monitor.calls import Extras, acting, extras_of, nearest, table
from cython.cimports.everycall.recorder.monitor.functions import Function, Site
from cython.cimports.everycall.recorder.monitor.interpreter import FramePointer, PyThreadState_Get, running_frame
from cython.cimports.everycall.recorder.monitor.links import COPY_LINK, RUN_LINK, TASK_LINK
from cython.cimports.everycall.recorder.monitor.structs import (
    AWAITABLE,
    AWAITING,
    PLANTED,
    SYNTHETIC,
    CallPointer,
    withheld_below,
)
from cython.cimports.everycall.recorder.runs import Run, session
from cython.cimports.libc.stdint import uint64_t

CARRIER = cython.declare(object, ContextVar("everycall"))
last_serial = cython.declare(uint64_t, 0)
main_root = cython.declare(CallPointer, NULL)
main_context = cython.declare(object, None)
naming_here = cython.declare(object, None)
# Links by the id of a coroutine whose task was given a context, and so took no copy of its spawner's.
adopted: dict[int, Link] = {}
newest_adopted = cython.declare(uint64_t, 0)


@cython.no_gc
@cython.cclass
class Link:
    """While one exists, work may yet start from it, so its run stays in memory."""

    def __dealloc__(self) -> None:
        if self.run is not None:
            self.run.release()


@cython.no_gc
@cython.cclass
class Carrier:
    """What a context holds: one link for the context itself, and one for the copies taken of it."""


@cython.cfunc
def link_to(kind: cython.int, run: Run) -> Link:
    global last_serial
    link: Link = Link.__new__(Link)
    last_serial += 1
    link.kind, link.run, link.node, link.serial = kind, run, run.root, last_serial
    run.hold()
    return link


def current_context() -> p_void:
    if not PyThreadState_Get().context:
        copy_context()  # a thread's context is made on first use
    return PyThreadState_Get().context


def context_id() -> int:
    """The same for all the code of one task, thread or greenlet."""
    return int(cast(cython.size_t, current_context()))


@cython.cfunc
def carry(own: Link | None, for_copies: Link) -> object:
    carrier: Carrier = Carrier.__new__(Carrier)
    carrier.own, carrier.for_copies, carrier.context = own, for_copies, current_context()
    return PyContextVar_Set(CARRIER, carrier)


@cython.cfunc
def link_in(carrier: Carrier | None, context: p_void) -> Link | None:
    if carrier is None:
        return None
    link: Link = carrier.own if carrier.context == context else carrier.for_copies
    return None if link is None or link.run.over else link


@cython.cfunc
def context_link() -> Link | None:
    return link_in(get_value_no_default(CARRIER), current_context())


@cython.cfunc
def newer(one: Link | None, other: Link | None) -> Link | None:
    return one if other is None or other.run.over or (one is not None and one.serial > other.serial) else other


def current_task() -> object:
    asyncio = sys.modules.get("_asyncio")
    loop = None if asyncio is None else asyncio._get_running_loop()
    return None if asyncio is None or loop is None else asyncio.current_task(loop)


@cython.cfunc
def inherited(below: CallPointer) -> Link:
    """The newest link that reached this code. An older one is left over, as in a pool's reused thread."""
    link: Link = context_link()
    if below and below.state == PLANTED:
        link = newer(link, cast(Extras, below.extras).link)
    if adopted and (link is None or link.serial < newest_adopted) and (task := current_task()) is not None:
        link = newer(link, adopted.get(id(task.get_coro())))
    return link


@cython.cfunc
@cython.exceptval(check=False)
def awaited_by(call: CallPointer) -> CallPointer:
    """While an exception is thrown into an async generator, CPython leaves the frame that awaits it off the stack."""
    child: CallPointer = table.allocated
    while child and call.child_suspended:
        if child.below == call and child.state == AWAITING and child.resumed == call.child_suspended:
            call, child = child, table.allocated
        else:
            child = child.next_allocated
    return call


def caller_of(frame: FramePointer, awaitable: cython.bint) -> CallPointer:
    """The call that is running this frame, or NULL when no call of the same logical thread is."""
    below: CallPointer = nearest(frame)
    context: p_void = current_context()
    if below and below.context == context:
        return awaited_by(below) if below.state == AWAITING else below
    link: Link = inherited(below)
    if below and below.state != PLANTED:
        runs_a_loop: cython.bint = below.extras != NULL and cast(Extras, below.extras).loops > 0
        starts_a_task: cython.bint = link is not None and (
            (link.kind == TASK_LINK and link.spawner_id == acting(below).id)  # an eager task
            or (awaitable and not below.traits & AWAITABLE)  # under a loop other than asyncio's
        )
        if not runs_a_loop and not starts_a_task:
            return below
    if link is None:
        return main_root if context == cast(p_void, main_context) else NULL
    root: CallPointer = link.spawner
    if link.kind == RUN_LINK and link.context == context and root.id == link.spawner_id and root.traits & SYNTHETIC:
        return root
    return NULL


def thread_link(frame: FramePointer) -> Link:
    """The link of this logical thread. One whose spawner cannot be known goes under its run's root."""
    context: p_void = current_context()
    link: Link = inherited(nearest(frame))
    if link is not None and link.kind != RUN_LINK:
        if not link.context:
            link.context = context
        # Otherwise this context is a copy of another thread's, taken where the recorder could not see.
        if link.context == context or link.kind not in (TASK_LINK, COPY_LINK):
            return link
    withheld: cython.int = 0 if link is None else link.withheld
    link = link_to(COPY_LINK, run_of_greenlet() if link is None else link.run)
    link.context, link.anchor, link.withheld = context, link.run.root_call, withheld
    carry(link, link)
    return link


@cython.cfunc
def run_of_greenlet() -> Run:
    """A greenlet starts with an empty context. The run that its spawner is in by now is only a good guess."""
    greenlet = sys.modules.get("greenlet")
    if greenlet is None or greenlet.getcurrent().parent is None or session.last_run == session.first_run:
        return session.main
    reference = getattr(greenlet.getcurrent(), "spawning_greenlet", None)
    context = getattr(reference and reference(), "gr_context", None)
    link: Link | None = None if context is None else link_in(context.get(CARRIER), cast(p_void, context))
    run: Run = session.main if link is None else link.run
    count_issue(run, "profiler", "parentage", "greenlet_spawner_unknown")
    return run


def site_of(call: CallPointer) -> Site:
    function: Function = cast(Function, call.function)
    return function.site_at(call.frame) if call.frame and function.code is not None else None


def new_link(kind: cython.int, frame: FramePointer) -> Link:
    """A link for work that this frame spawns. A library's own thread passes on the spawner that it has itself."""
    caller: CallPointer = caller_of(frame, False)
    link: Link
    if caller:
        link = link_to(kind, cast(Run, caller.under.run))
        link.node, link.site, link.spawner = caller.under, site_of(caller), acting(caller)
        link.spawner_id, link.anchor, link.parent_thread = link.spawner.id, caller.anchor, caller.thread
        link.withheld = withheld_below(caller.traits)
    else:
        origin: Link = thread_link(frame)
        link = link_to(kind, origin.run)
        link.node, link.site, link.spawner = origin.node, origin.site, origin.spawner
        link.spawner_id, link.anchor, link.parent_thread = origin.spawner_id, origin.anchor, origin.parent_thread
        link.withheld = origin.withheld
    if naming_here is not None:
        link.naming = naming_here()
    return link


def name_links_by(function: object) -> None:
    """From now on each link notes the agent and prompt version that hold where it is made."""
    global naming_here
    naming_here = function


def note_adoption(link: Link) -> None:
    """Looking up the current task is slow, and needless wherever a newer link is in force."""
    global newest_adopted
    newest_adopted = link.serial


def pass_to_copies(link: Link) -> None:
    carry(context_link(), link)


def enter_run(root: CallPointer) -> None:
    """Put the run in the context, for code that has none of the run's calls on its stack."""
    link: Link = link_to(RUN_LINK, cast(Run, root.node.run))
    link.spawner, link.spawner_id, link.context = root, root.id, current_context()
    link.withheld = withheld_below(root.traits)
    extras: Extras = extras_of(root)
    extras.token, extras.token_context = carry(link, link), link.context


def leave_run(root: CallPointer) -> None:
    extras: Extras = extras_of(root)
    if extras.token is not None and extras.token_context == PyThreadState_Get().context:
        PyContextVar_Reset(CARRIER, extras.token)
    extras.token = None


def works_for_a_call() -> bool:
    return bool(caller_of(running_frame(PyThreadState_Get()), False) != NULL)


def leave_inherited_run() -> None:
    """Have this context work for `main`. A connection's next request may start in a copy of the last one's."""
    link: Link = context_link()
    if link is not None and link.run.kind == "request":
        link = link_to(COPY_LINK, session.main)
        link.context, link.anchor = current_context(), link.run.root_call
        carry(link, link)


def set_main_root(root: CallPointer) -> None:
    global main_root, main_context
    main_root, main_context = root, cast(object, current_context()) if root else None


def current_run() -> Run:
    frame: FramePointer = running_frame(PyThreadState_Get())
    caller: CallPointer = caller_of(frame, False)
    return cast(Run, caller.under.run) if caller else thread_link(frame).run
