"""Times SIM0 beside ggml, ik_llama.cpp, PyTorch and NumPy, and prints Markdown tables.

parts (default: table small scaling):
  table    the fixed shapes
  types    products of every block type, with 1, 5 and 300 columns
  fresh    random shapes from a new seed
  small    the cost of a call on 16 x 16
  scaling  two threads against one

Run it on an idle machine. It uses every core that it may: choose them with taskset.
"""

import argparse
import re
import secrets
import sys
from contextlib import closing, nullcontext
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import backend
from benchmarks.ik.process import check_folder
from benchmarks.ops import costs, fresh, measure, summary, table
from benchmarks.ops.ik_peer import IkPeer
from benchmarks.ops.measure import LIBRARIES, OURS, Measurement, device
from benchmarks.ops.workload import Family
from benchmarks.reporting import cpu_name, section
from testops import options
from testops.errors import UsageError
from testops.files import text as files
from testops.report import chart

_PARTS = ("table", "types", "fresh", "small", "scaling")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.ops",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART")
    families = ", ".join(Family)
    add("-k", default="", metavar="REGEX", help=f"keep rows by label or by family: {families}")
    add("--quick", action="store_true", help="time SIM0 alone")
    add("--peers", default=",".join(LIBRARIES), metavar="NAME,...", help="(default %(default)s)")
    add("--ik", type=Path, metavar="FOLDER", help="where pip put ik-llama-cpp-python")
    add("--seconds", type=options.seconds, default=0.06, help="for each contender (%(default)s)")
    add("--seed", type=int, default=secrets.randbelow(10**6), help="of the fresh shapes")
    add("--count", type=int, default=20, help="fresh shapes of each family (%(default)s)")
    add("--chart", type=Path, metavar="FILE", help="draw the ratios as .png, .svg or .pdf")
    add("--overwrite", action="store_true", help="let --chart replace a file")
    args = parser.parse_args()
    args.parts = args.parts or ["table", "small", "scaling"]
    asked = [] if args.quick else args.peers.lower().replace("pytorch", "torch").split(",")
    args.peers = [peer for peer in LIBRARIES if peer.lower().replace("pytorch", "torch") in asked]
    if not set(args.parts) <= set(_PARTS) or len(args.peers) != len(asked):
        parser.error(f"parts are {', '.join(_PARTS)}; peers are {', '.join(LIBRARIES)}")
    args.ik = None if args.quick else args.ik
    return args


def _setup(peers: list[str], with_ik: bool) -> str:
    """Opens the contenders, and says what they and the machine are."""
    sim = device("SIM0")
    found = [f"{cpu_name()}, {sim.threads} threads", f"SIM0 on {sim.target}"]
    if "ggml" in peers:
        found.append(device("ggml:CPU", threads=sim.threads, repack=False).description)
    if "PyTorch" in peers:
        if not find_spec("torch"):
            device("torch:cpu")  # this says what to install
        found.append(f"PyTorch {version('torch')}")
    return "; ".join([*found, f"NumPy {version('numpy')}", *["ik_llama.cpp"] * with_ik])


def _measured(
    args: argparse.Namespace, machine: summary.Machine, rows: list[table.Row]
) -> list[Measurement]:
    results = []
    with closing(IkPeer(args.ik, device("SIM0").threads)) if args.ik else nullcontext() as ik:
        for row in rows:
            results.append(measure.measure(row, args.peers, args.seconds, ik))
            cells = machine.cells(results[-1])
            print(row.label, cells["plan"], cells["Unit"], cells["plan / best"], file=sys.stderr)
    return results


def main() -> int:
    args = _arguments()
    keeps = re.compile(args.k).search
    if args.chart:
        chart.check_path(args.chart, args.overwrite)
    if args.ik:
        check_folder(args.ik)
    setup = _setup(args.peers, bool(args.ik))
    machine = summary.Machine(cache(partial(measure.limit, seconds=2 * args.seconds)))
    section("Machine", setup, "" if args.k else machine.limits_table())

    panels, wrong = [], []
    for part, title, rows in (
        ("table", "Fixed shapes", table.ROWS),
        ("types", "Every block type", table.EVERY_TYPE),
        ("fresh", f"Fresh shapes, seed {args.seed}", fresh.rows(args.seed, args.count)),
    ):
        kept = [row for row in rows if keeps(row.label) or keeps(row.workload.family)]
        if part in args.parts and kept:
            results = _measured(args, machine, kept)
            section(title, summary.headline_table(results), summary.slower_table(results))
            section(f"{title}: each row", machine.rows_table(results))
            panels += summary.panels(title, results)
            wrong += [result.row.label for result in results if set(result.wrong) & set(OURS)]
    if "small" in args.parts and keeps("small"):
        section("Small calls", costs.small_calls("PyTorch" in args.peers, args.seconds))
    bound = [work for work in table.COMPUTE_BOUND if keeps(work.label) or keeps(work.family)]
    if "scaling" in args.parts and bound:
        section("Two threads against one", costs.scaling(bound, args.seconds))
    if args.chart and panels:
        image = chart.draw(setup, panels, args.chart.suffix)
        files.write_new(args.chart, image, overwrite=args.overwrite)
    if wrong:
        raise UsageError(f"SIM0's answer is wrong: {'; '.join(wrong)}")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (UsageError, backend.BackendError, re.error) as error:
        sys.exit(f"benchmark: {error}")
