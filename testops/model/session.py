"""One run of `testops model`, from its flags to its exit status."""

import argparse
import contextlib
import itertools
import math
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from testops.check import Evidence, Result, Status
from testops.errors import UsageError
from testops.files.text import write_new
from testops.model import batches
from testops.model.judge import Finding, Task, judge, with_bundle
from testops.model.placing import case_with_inputs
from testops.model.recording import Graph, ProgramGone, Recording
from testops.model.report import Report
from testops.report import chart
from testops.report.model import Row, counted, printable
from testops.report.progress import Progress
from testops.running import backends
from testops.running.backends import Spec
from testops.running.workers import Lost, Workers

_PACKAGES = Path(__file__).parents[2]
_DRIVER = (
    f"import runpy, sys; sys.path.insert(0, {str(_PACKAGES)!r}); "
    "runpy.run_module('testops.model.driver', run_name='__main__')"
)
_NOTHING_RECORDED = (
    "computed no graph that could be recorded. Its ggml must be a shared library, and it must be "
    "allowed a GPU (no -dev none, no --no-gpu)"
)


def driver_command(model: Path, prompt: str, tokens: int, lib: Path | None = None) -> list[str]:
    return [sys.executable, "-P", "-c", _DRIVER, *map(str, (lib or "", model, prompt, tokens))]


def _command(args: argparse.Namespace) -> list[str]:
    if args.program:
        return list(args.program)
    with args.model.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise UsageError(f"{args.model} is not a GGUF file")
    return driver_command(args.model, args.prompt, args.tokens, args.ggml_lib)


class _Session:
    def __init__(self, args: argparse.Namespace, spec: Spec, folder: Path) -> None:
        self._args, self._spec = args, spec
        self._paths = (folder / f"{number}.data" for number in itertools.count())
        self._fatal: set[str] = set()
        self._outlines: set[object] = set()
        self.report = Report(spec)
        self.graphs_seen, self.was_cut_short = 0, False

    def check(self, workers: Workers, recording: Recording) -> None:
        args = self._args
        with contextlib.suppress(ProgramGone):
            for number, graph in enumerate(recording.graphs(), 1):
                self.graphs_seen = number
                if number > args.skip:
                    self._check_graph(workers, graph)
                if number - args.skip == args.graphs:
                    self.was_cut_short = True
                    break
        self.was_cut_short |= recording.awaits_a_user

    def _check_graph(self, workers: Workers, graph: Graph) -> None:
        with Progress(len(graph.steps)) as progress:
            for task, ending in workers.map(judge, self._tasks(graph)):
                for finding in self._findings(task, ending):
                    self._report(finding, progress)
        self.report.end_graph(self.graphs_seen)

    def _tasks(self, graph: Graph) -> Iterator[Task]:
        args = self._args
        outline = tuple(
            (step.op, *(x and x.layout[:3] for x in (step.result, *step.sources)))
            for step in graph.steps
        )
        is_repeat = outline in self._outlines
        self._outlines.add(outline)
        for path in batches.save(graph, self._paths):
            known = frozenset(self.report.reported), frozenset(self._fatal), is_repeat
            yield Task(self._spec, path, self.graphs_seen, args.seed, args.save_failures, *known)

    def _findings(self, task: Task, ending: Lost | None) -> list[Finding]:
        if ending and not (task.marker.exists() and task.marker.stat().st_size):
            raise UsageError(f"{task.spec.name} {ending.reason}")
        found = list(task.findings())
        if ending:
            found += self._lost(task, ending, found)
        batches.discard(task.path)
        return found

    def _report(self, finding: Finding, progress: Progress) -> None:
        if finding.bundle and finding.kind in self.report.reported:
            shutil.rmtree(finding.bundle)  # two workers each saved the first
        row = Row(self._spec.name, finding.kind, finding.result.status)
        is_counted = len(finding.steps) == 1 or row.status is Status.FAIL
        with progress.step(row) if is_counted else contextlib.nullcontext():
            self.report.add(self.graphs_seen, finding)

    def _lost(self, task: Task, lost: Lost, found: list[Finding]) -> list[Finding]:
        """The span in which a worker crashed or hung, and the nodes that it never came to."""
        saved, span = batches.Saved(task.path), range(*map(int, task.marker.read_text().split()))
        steps, lead = saved.batch.steps[span.start : span.stop], saved.batch.lead
        # Otherwise it holds a node that has crashed by itself, which the task did not yet know.
        if span.stop <= lead or (len(steps) > 1 and any(s.op in self._fatal for s in steps)):
            return []
        result = Result(Status.FAIL, lost.reason)
        failure = Finding(steps, result, math.inf, notes=lost.last_words)
        self._fatal.add(failure.kind)
        case, values = case_with_inputs(saved, span)
        unreached = Result(Status.SKIPPED, "it came soon after a crash or a hang")
        rest = saved.batch.steps[lead + len(found) + 1 :] if len(steps) == 1 else ()
        return [
            with_bundle(task, failure, case, Evidence(result, values)),
            *(Finding([step], unreached) for step in rest),
        ]


def _trouble(args: argparse.Namespace, session: _Session, recording: Recording) -> str:
    """What went wrong with the program itself."""
    program = os.path.basename(args.program[0]) if args.program else "libllama"
    if session.was_cut_short:
        return ""
    if status := recording.status():
        ending = signal.strsignal(-status) if status < 0 else f"status {status}"
        return f"{program} itself ended with {ending}"
    if not session.graphs_seen:
        return f"{program} {_NOTHING_RECORDED}"
    if session.graphs_seen <= args.skip:
        return f"{program} ran only {counted(session.graphs_seen, 'graph')}, and all were skipped"
    return ""


def _check_backend(args: argparse.Namespace, spec: Spec, command: list[str]) -> int:
    with (
        tempfile.TemporaryDirectory(prefix="testops-model-") as folder,
        Workers(args.jobs, args.timeout) as workers,
    ):
        described = workers.call(Spec.describe, spec)
        if isinstance(described, Lost):
            raise UsageError(f"{spec.name} could not be opened: {described.reason}")
        name, description = described
        print(f"Backend: {printable(name)}" + f" ({printable(description)})" * bool(description))
        session = _Session(args, spec, Path(folder))
        report = session.report
        with Recording(command, Path(folder)) as recording:
            try:
                session.check(workers, recording)
            finally:
                report.print_table()
            if trouble := _trouble(args, session, recording):
                for line in recording.last_words():
                    print(f"      {printable(line)}", file=sys.stderr)
                raise UsageError(trouble)
    if args.chart:
        write_new(args.chart, report.chart(name, args.chart), overwrite=args.overwrite)
    right, wrong = report.count(Status.OK), report.count(Status.FAIL)
    print(f"  {right}/{right + wrong} nodes and runs passed")
    print(f"  Backend {printable(name)}: {'OK' if right and not wrong else 'FAIL'}")
    if wrong or not right:
        problem = f"{counted(wrong, 'failure')} on {name}" if wrong else f"{name} ran no node"
        print(f"testops: {problem}", file=sys.stderr)
    return int(bool(wrong or not right))


def run(args: argparse.Namespace) -> int:
    command = _command(args)
    specs = backends.specs(args)
    if args.chart:
        if len(specs) > 1:
            raise UsageError("--chart draws one backend")
        chart.check_path(args.chart, args.overwrite)
    return max([_check_backend(args, spec, command) for spec in specs])
