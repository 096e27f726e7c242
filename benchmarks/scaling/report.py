"""The tables of one batch size on one model."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.reporting import markdown
from benchmarks.scaling.record import Recording
from benchmarks.scaling.schedule import Machine, step_time
from benchmarks.scaling.trace import PRODUCTS

LEAST_SHARE = 0.004  # of some column, for a row of the profile


@dataclass(frozen=True)
class Study:
    recorded: Mapping[int, Recording]  # by threads, from 1
    measured: Mapping[int, Recording]
    machine: Machine

    def modelled(self, threads: int) -> list[float]:
        return [step_time(step, threads, self.machine) for step in self.recorded[threads].steps]


def joins_a_layer(recording: Recording) -> float:
    """Up to the last product, which is the output's and in no layer."""
    steps = recording.steps
    last = max(i for i, step in enumerate(steps) if any(n.op in PRODUCTS for n in step.nodes))
    return sum(len(step.jobs) for step in steps[:last]) / recording.layers


def _total(recording: Recording) -> int:
    return sum(step.time for step in recording.steps)


def scaling_table(study: Study) -> str:
    headers = ["Threads", "Joins a layer", "Serial, ms", "Pieces, ms", "Model, ms", "Efficiency"]
    if study.measured:
        headers += ["Measured, ms", "Efficiency", "With llama.cpp, ms"]
    rows = []
    for threads, recording in study.recorded.items():
        serial, time = sum(step.serial for step in recording.steps), sum(study.modelled(threads))
        row = [str(threads), f"{joins_a_layer(recording):.1f}"]
        row += [f"{ns / 1e6:.3f}" for ns in (serial, _total(recording) - serial, time)]
        row.append(f"{_total(study.recorded[1]) / threads / time:.0%}")
        if real := study.measured.get(threads):
            efficiency = _total(study.measured[1]) / threads / _total(real)
            row += [f"{_total(real) / 1e6:.3f}", f"{efficiency:.0%}", f"{real.wall / 1e6:.3f}"]
        rows.append(row + [""] * (len(headers) - len(row)))
    return markdown(rows, headers)


def profile_table(study: Study, shapes: bool) -> str:
    """Microseconds, by op."""
    columns: dict[str, defaultdict[str, float]] = {}
    for threads, recording in study.recorded.items():
        timed = {f"{threads} thread{'s' * (threads > 1)}": (recording, study.modelled(threads))}
        if real := study.measured.get(threads):
            timed[f"{threads}, measured"] = real, [step.time for step in real.steps]
        for title, (source, times) in timed.items():
            columns[title] = defaultdict(float)
            for step, time in zip(source.steps, times, strict=True):
                columns[title][step.label(shapes)] += time / 1000
    counts = Counter(step.label(shapes) for step in study.recorded[1].steps)
    first = columns["1 thread"]
    totals = [sum(column.values()) for column in columns.values()]
    labels = {label for column in columns.values() for label in column}
    rows = []
    for label in sorted(labels, key=lambda label: (-first[label], label)):
        times = [column[label] for column in columns.values()]
        shares = [time / total for time, total in zip(times, totals, strict=True)]
        if max(shares) >= LEAST_SHARE:
            rows.append([label, counts[label], f"{shares[0]:.1%}", *(f"{t:.1f}" for t in times)])
    rows.append(["All", counts.total(), "", *(f"{total:.1f}" for total in totals)])
    return markdown(rows, ["Microseconds in", "Steps", "Share", *columns])
