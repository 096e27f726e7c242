"""What `testops model` prints and draws."""

import io
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import MaxNLocator

from testops.check import Status
from testops.model.judge import Finding
from testops.model.recording import Step
from testops.report.model import counted, printable
from testops.running.backends import Spec

_COLUMNS = {
    Status.OK: "right",
    Status.FAIL: "wrong",
    Status.NOT_SUPPORTED: "declined",
    Status.SKIPPED: "skipped",
}
_MAX_REASONS = 12
_CHART_FLOOR, _CHART_CEILING = 1e-3, 1e3


def _place(graph: int, step: Step) -> str:
    layer = "" if step.layer is None else f", layer {step.layer}"
    return f"graph {graph}{layer}, {printable(step.result.name)}"


@dataclass
class _Tally:
    counts: Counter[Status] = field(default_factory=Counter)
    share: float = -1.0
    place: str = ""
    by_layer: dict[int, float] = field(default_factory=dict)


class Report:
    """Prints the first failure of each kind when it comes, and counts the others."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.reported: set[str] = set()
        self._ops: defaultdict[str, _Tally] = defaultdict(_Tally)
        self._runs: defaultdict[str, _Tally] = defaultdict(_Tally)
        self._reasons: Counter[str] = Counter()
        self._in_graph: Counter[str] = Counter()

    def count(self, status: Status) -> int:
        return sum(tally.counts[status] for tally in (*self._ops.values(), *self._runs.values()))

    def add(self, graph: int, finding: Finding) -> None:
        status, step, is_run = finding.result.status, finding.steps[-1], len(finding.steps) > 1
        self._in_graph.update(["run" if is_run else "node", status])
        tally = self._ops[finding.kind] if not is_run else self._runs[finding.kind]
        tally.counts[status] += 1
        if status in (Status.NOT_SUPPORTED, Status.SKIPPED):
            reason = finding.result.message or "no reason given"
            what = f"{finding.kind} declined" if status is Status.NOT_SUPPORTED else "skipped"
            self._reasons[f"{what}: {reason}"] += 1
            return
        if finding.share > tally.share:
            tally.share, tally.place = finding.share, _place(graph, step)
        if step.layer is not None:
            tally.by_layer[step.layer] = max(tally.by_layer.get(step.layer, 0), finding.share)
        if status is Status.FAIL and finding.kind not in self.reported:
            self.reported.add(finding.kind)
            self._print_failure(graph, finding)

    def _print_failure(self, graph: int, finding: Finding) -> None:
        place = _place(graph, finding.steps[-1])
        print(f"  {finding.kind} in {place}: FAIL [{printable(finding.result.message)}]")
        lines = [*finding.result.details, *finding.notes]
        if len(finding.steps) > 1:
            first = printable(finding.steps[0].result.name)
            lines.append(f"each of its {len(finding.steps)} nodes, from {first} on, is right alone")
        lines.append(f"case: {finding.case}")
        if finding.bundle:
            lines.append(f"replay: {self._spec.command('replay', finding.bundle)}")
        for line in lines:
            print(f"      {printable(line)}")

    def end_graph(self, graph: int) -> None:
        if counts := self._in_graph:
            verdict = f"{counts[Status.FAIL]} wrong" if counts[Status.FAIL] else "OK"
            sizes = f"{counted(counts['node'], 'node')}, {counted(counts['run'], 'run')}"
            print(f"  graph {graph}: {sizes}: {verdict}")
        self._in_graph = Counter()

    def print_table(self) -> None:
        rows = sorted(self._ops.items(), key=lambda item: -item[1].share)
        rows += [item for item in self._runs.items() if item[1].counts[Status.FAIL]]
        if not rows:
            return
        width = max(len(kind) for kind, _ in rows) + 2
        heads = "".join(f"{name:>10}" for name in _COLUMNS.values())
        print(f"\n  {'op':{width}}{heads}  worst share of its bound")
        for kind, tally in rows:
            counts = "".join(f"{tally.counts[status] or '-':>10}" for status in _COLUMNS)
            share = f"{tally.share:.3g}" if math.isfinite(tally.share) else "beyond"
            worst = f"{share:<9} {tally.place}" if tally.share > 0 else "exact" * (not tally.share)
            print(f"  {kind:{width}}{counts}  {worst}".rstrip())
        for reason, count in self._reasons.most_common(_MAX_REASONS):
            print(f"    {count} x {printable(reason)}")
        print()

    def chart(self, title: str, path: Path) -> bytes:
        figure = Figure((11, 6), layout="constrained")
        axes = figure.subplots()
        inexact = [(op, t) for op, t in sorted(self._ops.items()) if any(t.by_layer.values())]
        for number, (op, tally) in enumerate(inexact):
            layers = sorted(tally.by_layer)
            shares = [min(max(tally.by_layer[n], _CHART_FLOOR), _CHART_CEILING) for n in layers]
            axes.plot(layers, shares, marker="os^"[number // 10 % 3], markersize=3, label=op)
        axes.axhline(1, color="black", linestyle="--", linewidth=1, label="the bound")
        axes.set(title=title, xlabel="layer", ylabel="worst error, as a share of its bound")
        axes.set_yscale("log")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside right upper", fontsize=8)
        image = io.BytesIO()
        figure.savefig(image, format=path.suffix[1:].lower())
        return image.getvalue()
