"""Measurements as Markdown tables and a chart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

from tabulate import tabulate

from benchmarks.ops.measure import OURS, PEERS, Measurement
from benchmarks.ops.table import FLOORS, HEADLINE
from benchmarks.ops.workload import Family
from testops.judging.timing import cache_bytes
from testops.report import chart


def markdown(rows: Sequence[Sequence[Any]], headers: Sequence[str]) -> str:
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True)


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else ""


@dataclass(frozen=True)
class Machine:
    limits: Mapping[str, float]
    avx512: bool

    def limits_table(self) -> str:
        names = [
            f"{name} read, GB/s" if name in ("L3", "memory") else f"{name}, GOP/s"
            for name in self.limits
        ]
        return markdown([[f"{value:.0f}" for value in self.limits.values()]], names)

    def _share(self, result: Measurement, limit: str) -> float:
        reads = limit in ("L3", "memory")
        work = result.nbytes if reads else result.row.workload.flops
        return work / result.timings["plan"].seconds / 1e9 / self.limits[limit]

    def _nearest_limit(self, result: Measurement) -> str:
        limit = result.row.workload.limit
        if limit == "read":
            return "memory" if result.row.cold or result.nbytes > cache_bytes() else "L3"
        return limit if limit in self.limits else "f32"

    def _judged(self, result: Measurement) -> list[str]:
        """The plan's share of its limit, the target, and whether it is met."""
        if "plan" not in result.timings:
            return ["", "", verdict(False)]
        row = result.row
        target = (self.avx512 and row.avx512) or row.avx2
        if target.limit and target.limit not in self.limits:  # AVX-512 without BF16
            target = row.avx2
        limit = target.limit or self._nearest_limit(result)
        share = self._share(result, limit)
        reached = share if target.limit else result.ratio("plan")
        met = verdict(reached >= target.value) if reached else ""
        return [f"{share:.0%} of {limit}", str(target), met]

    def cells(self, result: Measurement) -> dict[str, str]:
        cells = {"Work": result.row.label, "Unit": "GOP/s" if result.row.workload.flops else "GB/s"}
        for name in (*OURS, *PEERS):
            cells[name] = "WRONG" if name in result.wrong else ""
            if timing := result.timings.get(name):
                rate = result.rate(name)
                spread = f" ±{timing.spread:.0%}" if timing.runs > 1 else " (once)"
                cells[name] = f"{rate:.{1 if rate < 100 else 0}f}{spread}"
        cells["eager / best"] = _times(result.ratio("eager"))
        cells["plan / best"] = _times(result.ratio("plan"))
        return cells | dict(zip(("Limit", "Target", "Met"), self._judged(result), strict=True))

    def rows_table(self, results: Sequence[Measurement]) -> str:
        rows = [self.cells(result) for result in results]
        used = [name for name in rows[0] if any(row[name] for row in rows)]
        return markdown([[row[name] for name in used] for row in rows], used)


def _ratios(results: Sequence[Measurement], family: Family, way: str) -> list[float]:
    counted = (r for r in results if r.row.in_headline and r.row.workload.family is family)
    return [ratio for result in counted if (ratio := result.ratio(way))]


def headline_table(results: Sequence[Measurement]) -> str:
    """Geometric means of the ratio to the best peer: within each family, then over the five."""
    rows, family_means = [], []
    for family, floor in FLOORS.items():
        ratios = [_ratios(results, family, way) for way in OURS]
        if all(ratios):
            means = [geometric_mean(each) for each in ratios]
            worst = f"{min(ratios[0]):.2f}x, {min(ratios[-1]):.2f}x"
            rows.append(
                [family, *map(_times, means), worst, f"{floor}x", verdict(means[-1] >= floor)]
            )
            family_means.append(means)
    if len(rows) == len(FLOORS):
        means = [geometric_mean(column) for column in zip(*family_means, strict=True)]
        met = verdict(means[-1] >= HEADLINE)
        rows.append(["**headline**", *map(_times, means), "", f"{HEADLINE}x", met])
    headers = ["Family", *OURS, "Worst eager, plan", "Floor", "Met"]
    return markdown(rows, headers) if rows else ""


def panels(title: str, results: Sequence[Measurement]) -> list[chart.Panel]:
    """One for each family, since their ratios differ in scale."""
    groups: dict[Family, dict[str, dict[str, chart.Bar]]] = {}
    for result in results:
        for way, name in (("eager", "eager call"), ("plan", "compiled plan, packed weights")):
            if ratio := result.ratio(way):
                bars = groups.setdefault(result.row.workload.family, {})
                bar = chart.Bar(round(ratio, 2), result.timings[way].spread)
                bars.setdefault(result.row.label, {})[name] = bar
    return [
        chart.Panel(f"{title}, {family}: times the speed of the best peer", bars, [1])
        for family, bars in groups.items()
    ]
