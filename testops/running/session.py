"""One run of test, perf, support, fuzz or replay, from its flags to its exit status."""

import argparse
import itertools
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from testops.errors import UsageError
from testops.files import bundle, text as files
from testops.report import chart
from testops.report.console import ConsoleReport
from testops.report.documents import JsonReport, JunitReport, json_text
from testops.report.matrix import MatrixReport
from testops.report.model import Report, Row, Run, Section, counted, malformed_count
from testops.report.progress import Progress
from testops.report.tables import CsvReport, SqlReport
from testops.running import backends, selection, tasks
from testops.running.baseline import Baseline
from testops.running.runner import Runner
from testops.running.saved import SavedTimings
from testops.running.tasks import Task
from testops.spec.entry import Reading
from testops.spec.record import Case
lazy from testops.judging.gradient import obstacle  # which loads the ggml bridge

_REPORTS: dict[str, type[Report]] = {
    "console": ConsoleReport,
    "csv": CsvReport,
    "sql": SqlReport,
    "json": JsonReport,
    "junit": JunitReport,
}
_FUZZ_SECONDS = 10.0
_PERF_SECONDS = 0.5
_MAX_PLACES = 5


class _Fuzzing:
    """The same random tasks for each backend, drawn as they are needed."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._wanted = selection.Filter(args.ops, args.params)
        if self._wanted.cases or not self._wanted.ops:
            raise UsageError("fuzz draws its own cases, so -o must name ops")

    def __iter__(self) -> Iterator[Task]:
        args = self._args
        draws = selection.shard(range(args.count) if args.count else itertools.count(), *args.shard)
        seconds = args.seconds or (None if args.count else _FUZZ_SECONDS)
        for case in selection.random_cases(self._wanted, args.seed, draws, seconds):
            yield Task(case, args.seed)


def _replays(args: argparse.Namespace) -> list[Task]:
    found = list(bundle.find(args.bundles))
    wanted = selection.Filter(args.ops, args.params, (each.case.op for each in found))
    if not args.backend:
        args.backend = list(dict.fromkeys(each.backend for each in found))
        # A bundle from elsewhere never chooses a file to run.
        if len(args.backend) > 1 or ".py:" in args.backend[0]:
            raise UsageError(f"name the backend with -b; these failed on {args.backend!s:.200}")
    return [Task(each.case, each.seed, each) for each in found if wanted.accepts(each.case)]


def _gradients(args: argparse.Namespace, work: list[Task]) -> list[Task]:
    """Of the generated cases, those that have a gradient to check. A file's are all reported."""
    if not args.backend or not all(name.lower().startswith("ggml:") for name in args.backend):
        raise UsageError("grad checks ggml's backward graphs: name a device, such as -b ggml:CPU")
    return [
        replace(task, mode="grad")
        for task in work
        if args.test_file or not isinstance(task.entry, Case) or not obstacle(task.entry)
    ]


def _work(args: argparse.Namespace) -> tuple[Iterable[Task], Reading]:
    reading = Reading()
    if args.mode == "fuzz":
        return _Fuzzing(args), reading
    if args.mode == "replay":
        work = _replays(args)
    else:
        reading = selection.select(
            args.ops, args.params, args.test_file or (), args.mode, args.ggml_lib, args.jobs
        )
        work = [Task(entry, args.seed) for entry in reading.entries]
    if args.mode == "grad":
        work = _gradients(args, work)
    if work := list(selection.shard(work, *args.shard)):
        return work, reading
    _tell_of_unread_lines(reading)
    raise UsageError(malformed_count(reading.malformed) or "no case matches the selection")


def _tell_of_unread_lines(reading: Reading) -> None:
    if places := reading.passed_over:
        first = "; ".join(places[:_MAX_PLACES]) + "; ..." * (len(places) > _MAX_PLACES)
        count = counted(len(places), "line")
        print(f"testops: passed over {count} with an op but no case: {first}", file=sys.stderr)
    for line in reading.malformed:
        print(f"testops: {line}", file=sys.stderr)


def _rows(
    args: argparse.Namespace, runner: Runner, work: Iterable[Task], saved: SavedTimings | None
) -> Iterator[Row]:
    if args.mode == "support":
        return runner.run(partial(tasks.support, runner.spec, not args.test_file), work)
    if args.mode != "perf":
        return runner.test(work)
    contenders = [runner.spec, *backends.rivals(args)]
    timed = partial(tasks.perf, contenders, args.seconds or _PERF_SECONDS, args.cold)
    rows = runner.run(timed, work)
    return map(saved.beside, rows) if saved else rows


def _runners(args: argparse.Namespace, stack: ExitStack) -> list[Runner]:
    specs = backends.specs(args)
    staging = None
    if folder := args.save_failures:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix=".partial-", dir=folder))
        staging = folder / Path(scratch).name
    timeout = args.timeout
    if args.mode == "perf":
        timeout = (timeout + (args.seconds or 0)) * (1 + len(backends.rivals(args)))
    baseline = Baseline(args.baseline, args.mode) if args.baseline else None
    runner = partial(Runner, shrinks=args.shrink, staging=staging, baseline=baseline)
    return [stack.enter_context(runner(spec, args.jobs, timeout)) for spec in specs]


def _panels(run: Run) -> list[chart.Panel]:
    groups: dict[str, dict[str, dict[str, chart.Bar]]] = {}
    for section in run.sections:
        for row in (one for first in section.rows for one in (first, *first.rivals)):
            if row.speed:
                rate, timing = row.speed.rate, row.speed.timing
                unit, value = ("GFLOP/s", rate / 1e9) if row.speed.flops else ("GB/s", rate / 2**30)
                bars = groups.setdefault(unit, {}).setdefault(row.case, {})
                bars[row.backend] = chart.Bar(value, timing.spread)
    return [chart.Panel(unit, group) for unit, group in groups.items()]


def _write_timings(args: argparse.Namespace, run: Run) -> None:
    panels = _panels(run)
    if args.save and panels:
        files.write_new(args.save, json_text(run).encode(), overwrite=args.overwrite)
    if args.chart and panels:
        image = chart.draw("Medians with their spread", panels, args.chart.suffix)
        files.write_new(args.chart, image, overwrite=args.overwrite)


def run(args: argparse.Namespace) -> int:
    work, reading = _work(args)
    saved = SavedTimings(args.compare) if args.compare else None
    if args.save:
        files.check_writable(args.save, overwrite=args.overwrite)
    if args.chart:
        chart.check_path(args.chart, args.overwrite)

    with ExitStack() as stack:
        runners = _runners(args, stack)
        sections = [Section(*runner.describe()) for runner in runners]
        for rival in backends.rivals(args):
            runners[0].describe(rival)
        record = Run(args.mode, args.seed, sections, args.cold, args.hide_unsupported)
        record.malformed, record.has_baseline = reading.malformed, bool(args.baseline)
        record.quiet = args.quiet and args.output == "console"
        is_matrix = (args.mode, args.output) == ("support", "console") and len(sections) > 1
        is_matrix &= not args.baseline
        total = len(work) if isinstance(work, list) else args.count
        report = (MatrixReport if is_matrix else _REPORTS[args.output])(record, sys.stdout)
        report.start()
        for runner, section in zip(runners, sections, strict=True):
            report.begin(section)
            try:
                with runner, Progress(total) as progress:
                    for row in _rows(args, runner, work, saved):
                        section.rows.append(row)
                        with progress.step(row):
                            if record.shows(row):
                                report.add(section, row)
            except KeyboardInterrupt:
                record.interrupted = True
            report.end(section)
            if record.interrupted:
                break
    report.finish()
    if record.interrupted:
        done = sum(len(section.rows) for section in sections)
        print(f"testops: interrupted after {done} cases", file=sys.stderr)
        return 128 + signal.SIGINT
    _write_timings(args, record)
    problems = list(filter(None, map(record.problem, sections)))
    _tell_of_unread_lines(reading)
    if reading.malformed:
        problems.append(malformed_count(reading.malformed))
    if problems:
        print("testops:", "; ".join(problems), file=sys.stderr)
    return 2 if reading.malformed else 1 if problems else 0
