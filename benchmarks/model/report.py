"""Results as Markdown tables and a chart."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean, median

from benchmarks.model.measure import IK, LLAMA, OURS, PEERS, Result
from benchmarks.reporting import markdown, times
from ggml_sim.compare import Work, with_spread
from testops.report import chart

_WORKS: dict[Work, str] = {"prompt": "Prompt", "generate": "Generation"}
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "**Geometric mean**": geometric_mean,
    "**Worst case**": min,
}


def _cell(result: Result, work: Work, peer: str) -> str:
    if not result.agrees:
        return "**WRONG**"
    return times(result.ratio(work, peer)) or result.ik_problem


def ratios_table(results: Sequence[Result], peers: Sequence[str]) -> str:
    columns = [(work, peer) for peer in peers for work in _WORKS]
    rows = [[result.label, *(_cell(result, *column) for column in columns)] for result in results]
    ratios = [[ratio for r in results if (ratio := r.ratio(*column))] for column in columns]
    for name, summarise in _SUMMARIES.items():
        rows.append([name, *(f"**{times(summarise(each))}**" if each else "" for each in ratios)])
    return markdown(rows, ["Model", *(f"{_WORKS[work]} over {peer}" for work, peer in columns)])


def over_the_faster_peer(results: Sequence[Result]) -> str:
    parts = []
    for work, name in _WORKS.items():
        pairs = ([result.ratio(work, peer) or 0 for peer in PEERS] for result in results)
        if ratios := [min(pair) for pair in pairs if all(pair)]:
            mean, worst = times(geometric_mean(ratios)), times(min(ratios))
            parts.append(f"{name.lower()} {mean} (worst {worst})")
    return f"Over whichever peer is faster, where both run: {', '.join(parts)}." if parts else ""


def rates_table(results: Sequence[Result], peers: Sequence[str]) -> str:
    names, rows = [*peers, OURS], []
    for result in results:
        for work, rates in result.rates.items():
            share = median(rates[OURS]) / median(result.read_limits)
            cells = (with_spread(rates[name]) if name in rates else "" for name in names)
            limit = f"{share:.0%}" if work == "generate" else ""
            rows.append([result.label, work, *cells, limit, result.splits, f"{result.error:.0e}"])
    headers = ["Model", "Work", *(f"{name}, t/s" for name in names)]
    return markdown(rows, [*headers, "Of read limit", "Splits", "Logits NMSE"])


def panels(results: Sequence[Result]) -> list[chart.Panel]:
    names = {LLAMA: "over llama.cpp", IK: "over ik_llama.cpp"}

    def bars(result: Result, work: Work) -> dict[str, chart.Bar]:
        ratios = {name: result.ratio(work, peer) for peer, name in names.items()}
        return {name: chart.Bar(round(ratio, 2), 0) for name, ratio in ratios.items() if ratio}

    return [
        chart.Panel(
            f"{name}: SIM0's speed, as a multiple of the peer's",
            {result.label: bars(result, work) for result in results if result.agrees},
            [1],
        )
        for work, name in _WORKS.items()
    ]
