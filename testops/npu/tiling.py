"""`python -m testops tiling`: how a case is cut under a profile, as tables or as JSON."""

import argparse
import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
from tabulate import tabulate

import backend
from backend.tiling import PROFILES, Profile, Tiling, cube, get_profile
from testops import options
from testops.case import parse
from testops.errors import UsageError
from testops.judging.rig import Rig
from testops.spec.record import Case

FORMAT, VERSION = "ggml-sim tiling", 1
_EXAMPLE = "SCATTER_MAX(n=1024,tail=[17],slots=100)"


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = options.Parser(
        prog="python -m testops tiling",
        description="Prints a SCATTER_MAX's tile plan, each core's share and the buffer use, or "
        "the cuts of a tiled GATHER or MUL_MAT, with a cube tile's use of L0 and L1.",
    )
    add = parser.add_argument
    add("case", metavar="CASE", help=f"such as '{_EXAMPLE}'")
    add("--profile", required=True, metavar="NAME", help=", ".join(PROFILES))
    add("--cores", type=int, metavar="N", help="override the profile's vector cores")
    add("--buffer-size", type=int, metavar="BYTES", help="override its unified buffer")
    add("--output", choices=("table", "json"), default="table")
    return parser.parse_args(argv)


def _node(case: Case) -> backend.Tensor:
    node = Rig(case).graph(pack=False)[0]
    while node.op not in (case.op, "MUL_MAT") and node.sources and node.sources[0]:
        node = node.sources[0]
    return node


def _pass(tiling: Tiling) -> dict[str, Any]:
    spans, cores, buffer_bytes = tiling.pieces()
    count, own = tiling.block_dim, tiling.idx_num_per_core
    elements = np.bincount(cores, spans[:, 1] * spans[:, 3], count).astype(int)
    pieces, peaks = np.bincount(cores, minlength=count), np.zeros(count, int)
    np.maximum.at(peaks, cores, buffer_bytes)
    is_left = spans[:, 0] >= own * count
    leftovers: dict[int, dict[str, int]] = {}
    for core, span in zip(cores[is_left].tolist(), spans[is_left].tolist(), strict=True):
        row, _, column, columns = span
        leftovers.setdefault(core, {"row": row, "column": column, "columns": 0})["columns"] += (
            columns
        )
    shares = [
        {
            "core": core,
            "first_row": core * own,
            "rows": own,
            "leftover": leftovers.get(core),
            "elements": int(elements[core]),
            "pieces": int(pieces[core]),
            "buffer_bytes": int(peaks[core]),
        }
        for core in range(count)
    ]
    peak = int(peaks.max())
    return {
        **tiling.stage._asdict(),
        "tiling": tiling.data(),
        "buffer_bytes": peak,
        "cores": shares,
    }


def _axis(axis: str, length: int, outer: int, inner: int, names: tuple[str, str]) -> dict[str, Any]:
    """Outer blocks cut an axis and inner ones cut each of those; the last of each is clipped."""
    whole, rest = divmod(length, outer)
    return {
        "axis": axis,
        "length": length,
        names[0]: outer,
        f"{names[0]} count": whole + bool(rest),
        names[1]: inner,
        f"{names[1]} count": whole * -(-outer // inner) + -(-rest // inner),
    }


def _cuts(node: backend.Tensor) -> Iterator[dict[str, Any]]:
    params = node.params
    if node.op == "GATHER" and (params["view"] or params["tile"]):
        view = params["view"] or [max(length, 1) for length in node.shape]
        for axis, sizes in enumerate(zip(node.shape, view, params["tile"] or view, strict=True)):
            yield _axis(str(axis), *sizes, names=("view", "tile"))
    if cube.has_tile(node) and node.sources[0]:
        m, n, k = *node.shape[-2:], node.sources[0].shape[-1]
        (m0, m1), (k0, k_a, k_b), (n0, n1) = (params[f"tile_{axis}"] for axis in "mkn")
        if params["split_k"]:
            depth = [("k, split", k, min(k_a, k_b), k0)]
        else:
            depth = [("k of a", k, k_a, k0), ("k of b", k, k_b, k0)]
        for cut in (("m", m, m1, m0), *depth, ("n", n, n1, n0)):
            yield _axis(*cut, names=("L1", "L0"))


def _buffers(node: backend.Tensor, profile: Profile) -> Iterator[dict[str, Any]]:
    if cube.has_tile(node) and (sizes := profile.cube_buffers):
        for name, used, size in zip(sizes._fields, cube.use(node), sizes, strict=True):
            yield {"buffer": name.upper(), "bytes": used, "size": size}


def describe(case: Case, profile: Profile) -> dict[str, Any]:
    node = _node(case)
    if (refusal := profile.refusal(node)) is not None:
        raise UsageError(refusal.reason)
    passes, cuts = [_pass(tiling) for tiling in profile.tilings(node)], list(_cuts(node))
    if not passes and not cuts:
        raise UsageError(
            f"this {case.op} has no tile plan; give a SCATTER_MAX, a GATHER with a view or tile, "
            "or a MUL_MAT with a cube tile"
        )
    chip = {"profile": profile.name, "cores": profile.cores, "buffer_size": profile.buffer_size}
    head = {"format": FORMAT, "version": VERSION, "case": str(case), **chip}
    return head | {"passes": passes, "cuts": cuts, "buffers": list(_buffers(node, profile))}


def _range(first: int, last: int) -> str:
    return "" if last < first else str(first) if first == last else f"{first}-{last}"


def _share_rows(shares: list[dict[str, Any]]) -> Iterator[list[Any]]:
    """Neighbours with no leftover and the same load share a line."""
    load = ("leftover", "elements", "pieces", "buffer_bytes")
    for (left, *figures), group in groupby(shares, lambda share: [share[key] for key in load]):
        first, *_, last = [*group] * 2
        rows = _range(first["first_row"], last["first_row"] + last["rows"] - 1)
        columns = left and _range(left["column"], left["column"] + left["columns"] - 1)
        leftover = left and f"row {left['row']}, columns {columns}"
        yield [_range(first["core"], last["core"]), rows, leftover, *figures]


def _tables(plan: dict[str, Any]) -> Iterator[str]:
    yield f"{plan['case']} on {plan['profile']}"
    if plan["cuts"]:
        yield tabulate(plan["cuts"], "keys")
        if rows := [row | {"use": f"{row['bytes'] / row['size']:.1%}"} for row in plan["buffers"]]:
            yield tabulate(rows, "keys")
        return
    passes, size = plan["passes"], plan["buffer_size"]
    data = [[name, *(each["tiling"][name] for each in passes)] for name in passes[0]["tiling"]]
    yield tabulate(data, ["field", *(f"{each['name']} pass" for each in passes)])
    for each in passes:
        used = each["buffer_bytes"]
        yield f"{each['name']} pass: {used} of {size} buffer bytes ({used / size:.1%})"
        headers = ["cores", "rows", "leftover", "elements each", "pieces each", "buffer bytes"]
        yield tabulate(list(_share_rows(each["cores"])), headers, disable_numparse=True)


def main(argv: list[str]) -> int:
    args = _arguments(argv)
    profile = get_profile(args.profile, cores=args.cores, buffer_size=args.buffer_size)
    plan = describe(parse(args.case), profile)
    print(json.dumps(plan, indent=1) if args.output == "json" else "\n\n".join(_tables(plan)))
    return 0
