"""Results as Markdown tables and a chart."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean

from benchmarks.model.measure import IK, LLAMA, OURS, PEERS, READ_LIMIT, Result
from benchmarks.model.works import GENERATE, PROMPT, Work
from benchmarks.reporting import markdown, times
from ggml_sim.compare import with_spread
from testops.report import chart

_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "**Geometric mean**": geometric_mean,
    "**Worst case**": min,
}


def _written(ratio: float | None, peer: str) -> str:
    return f"{ratio:.0%}" if ratio and peer == READ_LIMIT else times(ratio)


def _cell(result: Result, work: Work, peer: str) -> str:
    if not result.agrees:
        return "**WRONG**"
    return _written(result.ratio(work, peer), peer) or result.ik_problem


def ratios_table(results: Sequence[Result], works: Sequence[Work], peers: Sequence[str]) -> str:
    columns = [(w, peer) for peer in peers for w in works if (w, peer) != (PROMPT, READ_LIMIT)]
    rows = [[result.label, *(_cell(result, *column) for column in columns)] for result in results]
    for name, summarise in _SUMMARIES.items() if len(results) > 1 else ():
        rows.append([name])
        for work, peer in columns:
            ratios = [ratio for result in results if (ratio := result.ratio(work, peer))]
            rows[-1].append(f"**{_written(summarise(ratios), peer)}**" if ratios else "")
    headers = (f"{w.title}{', of' if p == READ_LIMIT else ' over'} {p}" for w, p in columns)
    return markdown(rows, ["Model", *headers])


def over_the_faster_peer(results: Sequence[Result]) -> str:
    parts = []
    for work in PROMPT, GENERATE:
        pairs = ([result.ratio(work, peer) or 0 for peer in PEERS] for result in results)
        if ratios := [min(pair) for pair in pairs if all(pair)]:
            mean, worst = times(geometric_mean(ratios)), times(min(ratios))
            parts.append(f"{work.title.lower()} {mean} (worst {worst})")
    return f"Over whichever peer is faster, where both run: {', '.join(parts)}." if parts else ""


def rates_table(results: Sequence[Result], peers: Sequence[str]) -> str:
    names, rows = [*peers, OURS], []
    for result in results:
        for work, rates in result.rates.items():
            cells = (with_spread(rates[name]) if name in rates else "" for name in names)
            limit = _written(result.ratio(work, READ_LIMIT), READ_LIMIT)
            checks = result.splits, f"{result.error:.0e}"
            rows.append([result.label, work.title, *cells, limit, *checks])
    headers = ["Model", "Work", *(f"{name}, t/s" for name in names)]
    return markdown(rows, [*headers, "Of read limit", "Splits", "Logits NMSE"])


def panels(results: Sequence[Result], works: Sequence[Work]) -> list[chart.Panel]:
    names = {LLAMA: "over llama.cpp", IK: "over ik_llama.cpp"}

    def bars(result: Result, work: Work) -> dict[str, chart.Bar]:
        ratios = {name: result.ratio(work, peer) for peer, name in names.items()}
        return {name: chart.Bar(round(ratio, 2), 0) for name, ratio in ratios.items() if ratio}

    return [
        chart.Panel(
            f"{work.title}: SIM0's speed, as a multiple of the peer's",
            {result.label: bars(result, work) for result in results if result.agrees},
            [1],
        )
        for work in works
    ]
