"""Measurements as Markdown tables and a chart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.ops.measure import OURS, PEERS, Measurement
from benchmarks.ops.workload import Family
from benchmarks.reporting import markdown, times
from testops.judging.timing import cache_bytes
from testops.report import chart


@dataclass(frozen=True)
class Machine:
    limits: Mapping[str, float]

    def limits_table(self) -> str:
        names = [
            f"{name} read, GB/s" if name in ("L3", "memory") else f"{name}, GOP/s"
            for name in self.limits
        ]
        return markdown([[f"{value:.0f}" for value in self.limits.values()]], names)

    def _nearest_limit(self, result: Measurement) -> str:
        limit = result.row.workload.limit
        if limit == "read":
            return "memory" if result.row.cold or result.nbytes > cache_bytes() else "L3"
        return limit if limit in self.limits else "f32"

    def _share_of_limit(self, result: Measurement) -> str:
        if "plan" not in result.timings:
            return ""
        limit = self._nearest_limit(result)
        work = result.nbytes if limit in ("L3", "memory") else result.row.workload.flops
        return f"{work / result.timings['plan'].seconds / 1e9 / self.limits[limit]:.0%} of {limit}"

    def cells(self, result: Measurement) -> dict[str, str]:
        cells = {"Work": result.row.label, "Unit": "GOP/s" if result.row.workload.flops else "GB/s"}
        for name in (*OURS, *PEERS):
            cells[name] = "WRONG" if name in result.wrong else ""
            if timing := result.timings.get(name):
                rate = result.rate(name)
                spread = f" ±{timing.spread:.0%}" if timing.runs > 1 else " (once)"
                cells[name] = f"{rate:.{1 if rate < 100 else 0}f}{spread}"
        cells["eager / best"] = times(result.ratio("eager"))
        cells["plan / best"] = times(result.ratio("plan"))
        return cells | {"Limit": self._share_of_limit(result)}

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
    for family in Family:
        ratios = [_ratios(results, family, way) for way in OURS]
        if all(ratios):
            means = [geometric_mean(each) for each in ratios]
            worst = f"{min(ratios[0]):.2f}x, {min(ratios[-1]):.2f}x"
            rows.append([family, *map(times, means), worst])
            family_means.append(means)
    if len(rows) == len(Family):
        means = [geometric_mean(column) for column in zip(*family_means, strict=True)]
        rows.append(["**all**", *map(times, means), ""])
    headers = ["Family", *OURS, "Worst eager, plan"]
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
