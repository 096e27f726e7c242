"""`python -m testops golden write|run|check`."""

import argparse
from pathlib import Path

import backend
from testops import options
from testops.cases import RECORDS
from testops.cases.products.mul_mat_tiles import PYPTO, TYPE_PAIRS, Matmul
from testops.errors import UsageError
from testops.files import text as files
from testops.npu.golden import folder
from testops.npu.golden.verdict import judge
from testops.npu.pypto import type_name
from testops.running import backends
from testops.spec.params import CaseError
from testops.spec.values import Array


def sizes(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.replace(",", " ").split()))


def _add_matmul_options(parser: argparse.ArgumentParser) -> None:
    about = f"a (m, k) @ b (k, n). These replace what the folder's {folder.MANIFEST} says."
    add = parser.add_argument_group("the matmul", about).add_argument
    row = options.whole_number(1, len(PYPTO))
    add("--pypto", type=row, metavar="N", help=f"start from PyPTO's case N, 1 to {len(PYPTO)}")
    add("--shape", type=sizes, metavar="M,K,N")
    add("--type", type=type_name, help="of a and b: f16 (default), bf16, f32 or i8")
    add("--out-type", type=type_name, metavar="TYPE", help="of c (default: --type's, i32 for i8)")
    add("--trans-b", action="store_true", help="b.bin holds (n, k)")
    add("--tile-m", type=sizes, metavar="L0,L1")
    add("--tile-k", type=sizes, metavar="L0,L1[,B-L1]")
    add("--tile-n", type=sizes, metavar="L0,L1")
    add("--split-k", action="store_true")


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = options.Parser(prog="python -m testops golden")
    actions = parser.add_subparsers(dest="action", required=True)
    write = actions.add_parser("write", help="write a.bin, b.bin and c_golden.bin")
    run = actions.add_parser("run", help="multiply a.bin and b.bin on a backend, and check that")
    check = actions.add_parser("check", help="check a board's output file")
    for action in (write, run, check):
        action.add_argument("folder", type=Path, metavar="DIR")
        _add_matmul_options(action)
    write.add_argument("--seed", type=options.whole_number(0, 2**63 - 1), default=0, metavar="N")
    options.add_backend_options(run)
    run.add_argument("--save", type=Path, metavar="FILE", help="write the backend's output")
    for action in (write, run):
        action.add_argument("--overwrite", action="store_true", help="replace files that exist")
    check.add_argument("output", type=Path, metavar="FILE")
    return parser.parse_args(argv)


def _starting_point(args: argparse.Namespace) -> Matmul:
    if args.pypto:
        return PYPTO[int(args.pypto) - 1]
    if args.action != "write" and not args.folder.is_dir():
        raise UsageError(f"there is no folder {args.folder}")
    if args.action != "write" and (args.folder / folder.MANIFEST).exists():
        return folder.read_manifest(args.folder)
    if args.shape is None:
        lacking = "" if args.action == "write" else f"{args.folder} has no {folder.MANIFEST}; "
        raise UsageError(f"{lacking}give --shape M,K,N or --pypto N")
    return Matmul("f16", "f16", 0, 0, 0)


def _tile(args: argparse.Namespace, start: backend.CubeTile | None) -> backend.CubeTile | None:
    given = {"m": args.tile_m, "k": args.tile_k, "n": args.tile_n, "split_k": args.split_k}
    changes = {name: value for name, value in given.items() if value not in (None, False)}
    if not changes:
        return start
    if not start and not changes.keys() >= {*"mkn"}:
        raise UsageError("a cube tile needs --tile-m, --tile-k and --tile-n")
    return start._replace(**changes) if start else backend.CubeTile(**changes)


def _matmul(args: argparse.Namespace) -> Matmul:
    start = _starting_point(args)
    shape = (start.m, start.k, start.n) if args.shape is None else args.shape
    if len(shape) != 3 or min(shape) < 1:
        raise UsageError(f"the shape is {list(shape)}; it must be three positive sizes, M,K,N")
    type_in = args.type or start.type_in
    usual = start.type_out if type_in == start.type_in else {"i8": "i32"}.get(type_in, type_in)
    types = (type_in, args.out_type or usual)
    if types not in TYPE_PAIRS:
        pairs = ", ".join(map(" to ".join, TYPE_PAIRS))
        raise UsageError(f"there is no matmul of {' to '.join(types):.60}; choose from {pairs}")
    m, k, n = shape
    matmul = Matmul(*types, m, k, n, _tile(args, start.tile), args.trans_b or start.trans_b)
    try:
        matmul.case(RECORDS["MUL_MAT"])
    except CaseError as error:
        raise UsageError(f"the matmul of {args.folder} is not valid: {error}") from None
    return matmul


def _report(label: object, golden: Array, output: Array) -> bool:
    passed, (summary, *details) = judge(golden, output)
    print(f"{label}: {'OK' if passed else 'FAIL'} [{summary}]", *details, sep="\n  ")
    return passed


def _run(args: argparse.Namespace, matmul: Matmul, golden: Array) -> bool:
    specs = backends.specs(args)
    if args.save:
        if len(specs) > 1:
            raise UsageError("--save keeps one output, so -b must name one backend")
        files.check_writable(args.save, overwrite=args.overwrite)
    a, b = folder.read_factors(args.folder, matmul)
    passed = True
    for device in [spec.open() for spec in specs]:
        with backend.using(device):
            output = backend.matmul(a, b, out_dtype=matmul.type_out, tile=matmul.tile)
        if args.save:
            files.write_new(args.save, output.tobytes(), overwrite=args.overwrite)
        passed &= _report(device.name, golden, output)
    return passed


def main(argv: list[str]) -> int:
    args = _arguments(argv)
    matmul = _matmul(args)
    if args.action == "write":
        folder.write(args.folder, matmul, args.seed, args.overwrite)
        print(
            f"wrote {folder.A}, {folder.B}, {folder.GOLDEN} and {folder.MANIFEST} in {args.folder}"
        )
        return 0
    golden = folder.read_product(args.folder / folder.GOLDEN, matmul)
    if args.action == "run":
        return int(not _run(args, matmul, golden))
    return int(not _report(args.output, golden, folder.read_product(args.output, matmul)))
