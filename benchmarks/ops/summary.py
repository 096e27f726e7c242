"""Measurements as Markdown tables and a chart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.ops.measure import IK, LIBRARIES, OURS, PEERS, Measurement
from benchmarks.ops.workload import HEADLINE, Family
from benchmarks.reporting import markdown, times
from testops.judging.timing import cache_bytes
from testops.report import chart

_LIMITS = ("f32", "bf16", "i16", "i8", "L3", "memory")
_WAYS = {"eager": "Eager call", "plan": "Compiled plan"}


@dataclass(frozen=True)
class Machine:
    limit: Callable[[str], float]

    def limits_table(self) -> str:
        limits = {name: value for name in _LIMITS if (value := self.limit(name))}
        names = [
            f"{name} read, GB/s" if name in ("L3", "memory") else f"{name}, GOP/s"
            for name in limits
        ]
        return markdown([[f"{value:.0f}" for value in limits.values()]], names)

    def _nearest_limit(self, result: Measurement) -> str:
        limit = result.row.workload.limit
        if limit == "read":
            return "memory" if result.row.cold or result.nbytes > cache_bytes() else "L3"
        return limit if self.limit(limit) else "f32"

    def _share_of_limit(self, result: Measurement) -> str:
        if "plan" not in result.timings:
            return ""
        limit = self._nearest_limit(result)
        work = result.nbytes if limit in ("L3", "memory") else result.row.workload.flops
        return f"{work / result.timings['plan'].seconds / 1e9 / self.limit(limit):.0%} of {limit}"

    def cells(self, result: Measurement) -> dict[str, str]:
        cells = {"Work": result.row.label, "Unit": "GOP/s" if result.row.workload.flops else "GB/s"}
        for name in (*OURS, *PEERS):
            cells[name] = "WRONG" if name in result.wrong else ""
            if timing := result.timings.get(name):
                rate = result.rate(name)
                spread = f" ±{timing.spread:.0%}" if timing.runs > 1 else " (once)"
                cells[name] = f"{rate:.{1 if rate < 100 else 0}f}{spread}"
        cells[IK] = cells[IK] or result.ik_problem
        cells["eager / best"] = times(result.ratio("eager"))
        cells["plan / best"] = times(result.ratio("plan"))
        return cells | {"Limit": self._share_of_limit(result)}

    def rows_table(self, results: Sequence[Measurement]) -> str:
        rows = [self.cells(result) for result in results]
        used = [name for name in rows[0] if any(row[name] for row in rows)]
        return markdown([[row[name] for name in used] for row in rows], used)


def _ratios(
    results: Sequence[Measurement], family: Family, way: str, peers: Sequence[str]
) -> list[float]:
    counted = (r for r in results if r.row.in_headline and r.row.workload.family is family)
    return [ratio for result in counted if (ratio := result.ratio(way, peers))]


def _mean_and_worst(groups: Sequence[Sequence[float]]) -> str:
    if not all(groups):
        return ""
    return f"{times(geometric_mean(map(geometric_mean, groups)))} ({times(min(map(min, groups)))})"


def headline_table(results: Sequence[Measurement]) -> str:
    """Geometric means of the ratio to the best peer, with the worst row in brackets: within each
    family, then over the families."""
    columns: dict[str, tuple[str, Sequence[str]]]
    columns = {name: (way, PEERS) for way, name in _WAYS.items()}
    if any(IK in result.timings for result in results):
        columns |= {f"{name}, without ik": (way, LIBRARIES) for way, name in _WAYS.items()}
    groups = {family.capitalize(): [family] for family in Family}
    groups["**All but recurrent**"] = list(HEADLINE)
    rows = []
    for name, families in groups.items():
        ratios = ([_ratios(results, f, *column) for f in families] for column in columns.values())
        if any(cells := [*map(_mean_and_worst, ratios)]):
            rows.append([name, *cells])
    return markdown(rows, ["Work", *columns]) if rows else ""


def slower_table(results: Sequence[Measurement]) -> str:
    """The rows on which a peer is the faster."""
    rows = []
    for result in results:
        ratios = [result.ratio(way) for way in _WAYS]
        if any(ratio and round(ratio, 2) < 1 for ratio in ratios):
            best = min(result.timings.keys() & PEERS, key=lambda p: result.timings[p].seconds)
            rows.append([result.row.label, best, *map(times, ratios)])
    return markdown(rows, ["Slower than a peer", "Peer", *_WAYS.values()]) if rows else ""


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
