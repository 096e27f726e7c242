"""Lines for people, laid out as test-backend-ops lays them out."""

import os
import statistics
from collections import Counter

from testops.check import Status
from testops.report import summary
from testops.report.model import Change, Report, Row, Section, Speed, malformed_count, printable

_RED, _GREEN, _YELLOW, _BLUE = 31, 32, 33, 34
_NOTES: dict[Change | None, str] = {
    Change.KNOWN: " (as in the baseline)",
    Change.LOST: " (supported in the baseline)",
}
_PREFIXES = (("T", 1e12), ("G", 1e9), ("M", 1e6))


def _flop(count: float) -> str:
    prefix, unit = next((pair for pair in _PREFIXES if count >= pair[1]), ("k", 1e3))
    return f"{count / unit:6.2f} {prefix}FLOP"


def _speedup(row: Row, rival: Row) -> float | None:
    if row.speed and rival.speed:
        return rival.speed.timing.seconds / row.speed.timing.seconds
    return None


class ConsoleReport(Report):
    def _print(self, line: str = "") -> None:
        print(line, file=self.out)

    def _paint(self, text: str, colour: int) -> str:
        plain = not self.out.isatty() or os.environ.get("NO_COLOR")
        return text if plain else f"\033[1;{colour}m{text}\033[0m"

    def _verdict(self, ok: bool) -> str:
        if ok:
            return self._paint("OK", _GREEN)
        return self._paint("FAIL", _RED)

    def start(self) -> None:
        self._print(f"Testing {len(self.run.sections)} devices\n")

    def begin(self, section: Section) -> None:
        position = self.run.sections.index(section) + 1
        self._print(f"Backend {position}/{len(self.run.sections)}: {printable(section.backend)}")
        if section.description:
            self._print(f"  Device description: {printable(section.description)}")
        self._print()

    def add(self, section: Section, row: Row) -> None:
        head = f"  {printable(row.case)}: "
        if row.speed:
            head = head.ljust((len(head) + 12) // 8 * 8 + 4)
        self._print(head + self._outcome(row) + _NOTES.get(row.change, ""))
        for line in row.details:
            self._print(f"      {line}")
        for rival in row.rivals:
            speedup = _speedup(row, rival)
            ratio = f" - {row.backend} is {speedup:.2f}x as fast" if speedup else ""
            self._print(f"      vs {rival.backend}: ".ljust(24) + self._outcome(rival) + ratio)

    def _outcome(self, row: Row) -> str:
        support = self.run.mode == "support"
        if row.speed:
            return self._speed(row.speed)
        if row.status is Status.OK:
            return self._paint("SUPPORTED" if support else "OK", _GREEN)
        if row.status is Status.FAIL:
            return f"{self._verdict(False)} [{printable(row.message)}]"
        if row.status is Status.SKIPPED:
            return f"{self._paint('skipped', _YELLOW)} [{row.message}]"
        refusal = self._paint("NOT SUPPORTED", _RED) if support else "not supported"
        return f"{refusal} [{row.backend}] {row.message}".rstrip()

    def _speed(self, speed: Speed) -> str:
        seconds = speed.timing.seconds
        if speed.flops:
            work, rate = _flop(speed.flops), f"{_flop(speed.rate)}S"
        else:  # upstream's GB is 2^30 bytes
            work, rate = f"{speed.nbytes >> 10:8} kB", f"{speed.rate / 2**30:7.2f} GB/s"
        return (
            f"{speed.timing.runs:8} runs - {seconds * 1e6:8.2f} us/run - {work}/run"
            f" - {self._paint(rate, _BLUE)} +-{speed.timing.spread:.1%}"
        )

    def end(self, section: Section) -> None:
        counts = section.counts()
        passed, failed = counts[Status.OK], counts[Status.FAIL]
        if self.run.mode == "support":
            self._print(f"  {passed}/{len(section.rows)} cases supported")
        else:
            self._print(f"  {passed}/{passed + failed} tests passed")
            # Worded to survive `grep -v "not supported"`.
            refused = counts[Status.NOT_SUPPORTED]
            skipped = refused + counts[Status.SKIPPED]
            self._print(f"  {skipped} skipped" + (f" ({refused} unsupported)" if refused else ""))
        self._print_skip_reasons(section)
        self._print_speedups(section)
        if failed and not (self.run.quiet or self.run.has_baseline):
            self._print("\nFailing tests:")
            for row in section.rows:
                if row.status is Status.FAIL:
                    self._print(f"  {row.case}")
        changes = summary.changes(section.rows) if self.run.has_baseline else ()
        for line in (*summary.failures(section.rows), *changes):
            self._print(printable(line))
        if not self.run.interrupted:
            verdict = self._verdict(not self.run.problem(section))
            self._print(f"  Backend {section.backend}: {verdict}")

    def _print_skip_reasons(self, section: Section) -> None:
        reasons = Counter(row.message for row in section.rows if row.status is Status.SKIPPED)
        for reason, count in reasons.most_common():
            self._print(f"    {count} x {reason}")

    def _print_speedups(self, section: Section) -> None:
        speedups: dict[str, list[float]] = {}
        for row in section.rows:
            for rival in row.rivals:
                if speedup := _speedup(row, rival):
                    speedups.setdefault(rival.backend, []).append(speedup)
        for name, ratios in speedups.items():
            self._print(
                f"  vs {name}: {statistics.geometric_mean(ratios):.2f}x as fast (geometric mean of"
                f" {len(ratios)}, from {min(ratios):.2f}x to {max(ratios):.2f}x)"
            )

    def finish(self) -> None:
        if self.run.interrupted:
            self._print(self._paint("INTERRUPTED", _YELLOW))
            return
        passed = sum(not self.run.problem(section) for section in self.run.sections)
        self._print(f"{passed}/{len(self.run.sections)} backends passed")
        if self.run.malformed:
            self._print(self._paint(malformed_count(self.run.malformed), _RED))
        else:
            self._print(self._verdict(passed == len(self.run.sections)))
