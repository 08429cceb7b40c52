"""A process's recording, from its start, through forks, to its exit."""

from __future__ import annotations

import atexit
import os
import sys

from everycall.errors import unsupported_python
from everycall.recorder import faults
from everycall.recorder.agents import ledger, retrievals, tags
from everycall.recorder.agents.books import Books
from everycall.recorder.agents.labels import Unusable
from everycall.recorder.capture import Capturer
from everycall.recorder.encoder import Encoder
from everycall.recorder.identity.project_code import ProjectCode
from everycall.recorder.issues import count_issue
from everycall.recorder.monitor import callbacks, calls, clock, interpreter, links, sight, spawns, sweeps, tape
from everycall.recorder.monitor.watch import watch
from everycall.recorder.platform import threads
from everycall.recorder.platform.threads import thread_id
from everycall.recorder.process import forks, lineage, sigterm
from everycall.recorder.process.users import Handover
from everycall.recorder.retention import captured, dumps, endings, failures, policy
from everycall.recorder.runs import current_session
from everycall.recorder.scopes import Scope
from everycall.recorder.writing import collect, shedding
from everycall.recorder.writing.writer import Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from everycall.evidence.facts import Revision
    from everycall.recorder.process.lineage import Parent
    from everycall.settings import Settings
    from everycall.upload.shipping import Shipper

    Block = tuple[Scope, int, int]  # with the ids of the context and the frame that opened it

# 0, 1, 2 and 5 are meant for debuggers, coverage, profilers and optimisers, which may ask for theirs later.
TOOL_IDS = (4, 3, 5, 0, 1, 2)
EXIT_SECONDS = 2
OUTERMOST_FUNCTIONS = ("<module>", "_run_module_as_main")


def start(
    settings: Settings,
    starter: str | None,
    upkeep: Callable[..., None],
    new_shipper: Callable[[], Shipper] | None,
    *,
    wanted: bool,
) -> Recording | None:
    """Record this process, or say why that cannot be. One that is not `wanted` for itself starts out dormant."""
    if not interpreter.check():
        faults.warn("start", unsupported_python())
        return None
    tool = next((tool for tool in TOOL_IDS if sys.monitoring.get_tool(tool) is None), None)
    if tool is None:
        faults.warn("start", "not recording: other tools hold every sys.monitoring id. Switch one of them off.")
        return None
    sys.monitoring.use_tool_id(tool, "everycall")
    return Recording(settings, starter, tool, upkeep, new_shipper, wanted)


class Recording:
    def __init__(
        self,
        settings: Settings,
        starter: str | None,
        tool: int,
        upkeep: Callable[..., None],
        new_shipper: Callable[[], Shipper] | None,
        wanted: bool,
    ) -> None:
        self.starter, project_code = starter, ProjectCode(settings, starter)
        # Each is told whether the flush is one that must leave nothing out.
        self.before_flush: list[Callable[[bool], None]] = []
        self.settings, self.project_code, self._tool, self._upkeep = settings, project_code, tool, upkeep
        self._new_shipper = new_shipper
        self.announce = False
        self.ended = False
        self.before_end: list[Callable[[], None]] = []
        capturer = Capturer(settings, project_code.is_project_module) if settings.capture_values else None
        captured.use(capturer, Encoder(settings))
        endings.treat_as_control_flow(settings.control_flow)
        ledger.use(Books)
        policy.set_slow_call(settings.slow_call)
        sight.install(tool, project_code)
        spawns.install()
        watch("/signal.py", "signal", returned=lambda frame, previous: sigterm.renew())
        for name in ("_exit", "execv", "execve"):  # these run no exit hooks
            spawns.before_system_call(name, lambda _: self._save_what_there_is())
        self._handover = Handover(settings.store)
        clock.calibrate()
        self._begin(dormant=not wanted)
        self.adopt(lineage.take_from_environment())
        forks.follow(self._before_fork, self._after_fork, self._in_child)
        atexit.register(self._at_exit)

    def monitor(self) -> None:
        """Begin to count calls. Code is looked at only once, so every watch has to be registered by now."""
        sight.look_at_running_frames()
        callbacks.enable(self._tool, self._exception_at_bottom)

    def _begin(self, *, dormant: bool, revision: Revision | None = None) -> None:
        session = current_session()
        session.reset()
        faults.find_main_thread()
        tape.reset(self.settings.tape_size)
        dumps.reset(self.settings.dump_interval, self.settings.dumps_per_hour, self.settings.raw)
        self._main_thread = thread_id()
        self._program_ended = self._interrupted = self.exit_is_orderly = False
        self.main = Scope("main", _program_name())
        self.writer = Writer(
            self.settings,
            self.project_code,
            self._upkeep,
            self._new_shipper,
            before_flush=self._before_flush,
            on_sigterm=self._on_sigterm,
            dormant=dormant,
            revision=revision,
        )
        session.wake_writer, session.shed = self.writer.wakeup.set, shedding.shed
        self.writer.resume()
        sigterm.guard(self.writer.wakeup, self.writer.resume)

    def as_parent(self) -> Parent:
        """What a child that starts now inherits. A process that may leave no record passes on its own parent."""
        run = links.current_run()
        return run.parent_id if self.writer.is_dormant else run.id, dict(run.tags or ())

    def adopt(self, parent: Parent) -> None:
        self.main.run.parent_id, self.main.run.tags = parent[0], parent[1] or None

    def open_block(self, blocks: list[Block], name: str, frame: int) -> None:
        if (refusal := current_session().refusal) is not None:
            raise refusal
        try:
            blocks.append((Scope("entrypoint", name), links.context_id(), frame))
        except Exception as error:
            faults.report(error)

    def close_block(self, blocks: list[Block], error: BaseException | None, frame: int) -> None:
        """Tasks, threads and generators may share one `run` object. Each closes the latest block that is its own."""
        context = links.context_id()
        block = max(blocks[::-1], key=lambda block: (block[1] == context, block[2] == frame))
        blocks.remove(block)
        block[0].close(error)

    def run_id(self) -> str:
        return str(links.current_run().id)

    def traceparent(self) -> str:
        return lineage.traceparent(self.run_id())

    def dump(self) -> None:
        dumps.dump_on_request(links.current_run())

    def tag(self, given: dict[str, object]) -> None:
        _accept(tags.tag, given)

    def outcome(self, label: object) -> None:
        _accept(tags.outcome, label, self.settings)

    def retrieved(self, *found: object) -> None:
        _accept(retrievals.retrieved, *found)

    def _before_fork(self) -> None:
        if not self.ended:
            self.writer.pause_for_fork()
            self._handover.before_fork()

    def _after_fork(self) -> None:
        if self.ended:
            return
        forking = sys._getframe().f_back
        if thread_id() == self._main_thread and forking is not None:
            # Python warns of a fork beside other threads, and counts them only after this hook.
            threads.when_back_in(forking, self.writer.fork_is_over)
        else:
            self.writer.fork_is_over()

    def _in_child(self) -> None:
        if self.ended:
            return
        parent = self.as_parent()
        threads.forget_all()
        self.writer.forsake()
        calls.forget_all()
        failures.forget_all()
        collect.forget_described()
        self._begin(dormant=True, revision=self.writer.revision)
        self.adopt(parent)

    def _exception_at_bottom(self, frame: FrameType, error: BaseException) -> None:
        is_program = frame.f_back is None and frame.f_code.co_name in OUTERMOST_FUNCTIONS
        if is_program and thread_id() == self._main_thread and not self._program_ended and not sys.flags.inspect:
            # Threads and exit hooks are still to run, so the run ends later. The error must not be kept till then.
            self._program_ended = True
            self._interrupted = type(error) is KeyboardInterrupt
            self.main.end_later_with(error)

    def _before_flush(self, exact: bool) -> None:
        for hook in self.before_flush:
            hook(exact)

    def flush(self, seconds: float) -> bool:
        forks.notice()
        return self.writer.flush(seconds)

    def _save_what_there_is(self) -> None:
        if self.exit_is_orderly:
            self.end()
        elif not self.ended:
            self.flush(EXIT_SECONDS)

    def _on_sigterm(self) -> None:
        """What the signal cuts short ends as cancelled, and its runs name the signal."""
        if not self.ended:
            for run in list(current_session().runs.values()):
                if run.status == "running" and not run.failing:
                    run.error_type = "SIGTERM"
            self.main.cancel()
            self._end_runs(None)

    def _end_runs(self, error: BaseException | None) -> None:
        self.ended = True
        callbacks.disable(self._tool)
        if not self.writer.is_dormant:
            self._before_flush(True)
            for hook in self.before_end:
                hook()
            sweeps.end_all_but_main()
            self.main.close(error)

    def _at_exit(self) -> None:
        # A script that does not compile has no frame for its error to leave.
        error = getattr(sys.modules["sys"], "last_exc", None)
        self.end(error if isinstance(error, SyntaxError) and error.__traceback__ is None else None)
        if self._interrupted:
            # Python dies by SIGINT if the last code run from a string ended so, and msgspec runs some on the writer.
            try:  # noqa: SIM105 (contextlib is slow to import)
                exec("raise KeyboardInterrupt")
            except KeyboardInterrupt:
                pass

    def end(self, error: BaseException | None = None) -> None:
        """End every run and seal the record, waiting a bounded time for that."""
        forks.notice()
        if self.ended:
            return
        self._end_runs(error)
        if self.writer.is_dormant:
            sigterm.stand_down()
            return
        try:
            finished = self.writer.close(EXIT_SECONDS)
        except KeyboardInterrupt:
            return
        if not finished:
            faults.warn("store", f"the store took over {EXIT_SECONDS} s at exit, so the last moments may be missing.")
        elif self.announce and os.isatty(2):
            faults.warn("exit", f"recorded. See it with: everycall show {self.main.run.id[:8]}")


def _accept(function: Callable[..., None], *arguments: object) -> None:
    """A program that works unrecorded must work recorded, whatever it passes."""
    try:
        function(*arguments)
    except Unusable as error:
        count_issue(links.current_run(), "profiler", "bad_argument", function.__name__)
        faults.warn(function.__name__, f"{function.__name__}() was not recorded in full: {error}.")
    except Exception as error:
        faults.report(error)


def _program_name() -> str:
    arguments = sys.orig_argv
    if sys.argv[:1] == ["-m"]:  # Python has yet to find the module
        return arguments[len(arguments) - len(sys.argv)].removeprefix("-m")
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if spec is not None:
        return str(spec.name).removesuffix(".__main__")
    script = sys.argv[0] if sys.argv else ""
    return "python" if script in ("", "-", "-c") else os.path.basename(script.rstrip("/"))
