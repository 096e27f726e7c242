"""`python -m testops golden write|run|check`."""

import argparse
from pathlib import Path

import backend
from testops import options
from testops.case import parse
from testops.cases.products.mul_mat_tiles import PYPTO, TYPE_PAIRS, Matmul
from testops.data.inputs import storage
from testops.errors import UsageError
from testops.files import text as files
from testops.npu.golden.folder import Folder, MatmulFolder, compute, read_case, read_matmul
from testops.npu.golden.verdict import Judge, Verdict
from testops.npu.pypto import type_name
from testops.running import backends

_MATMUL_FLAGS = "pypto shape type out_type trans_b tile_m tile_k tile_n split_k"


def sizes(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.replace(",", " ").split()))


def _add_matmul_options(parser: argparse.ArgumentParser) -> None:
    about = f"a (m, k) @ b (k, n). These replace what the folder's {MatmulFolder.MANIFEST} says."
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
    write = actions.add_parser("write", help="write a case's inputs and right answers")
    run = actions.add_parser("run", help="run the folder's inputs on a backend, and check that")
    check = actions.add_parser("check", help="check a board's output files")
    for action in (write, run, check):
        action.add_argument("folder", type=Path, metavar="DIR")
        action.add_argument("-o", "--case", help="any case string, in place of a matmul's flags")
        _add_matmul_options(action)
    write.add_argument("--seed", type=options.seed_number, default=0, metavar="N")
    options.add_backend_options(run)
    about = "write the backend's output; give it once for each output"
    run.add_argument("--save", action="append", type=Path, metavar="FILE", help=about)
    for action in (write, run):
        action.add_argument("--overwrite", action="store_true", help="replace files that exist")
    check.add_argument("outputs", nargs="+", type=Path, metavar="FILE", help="one for each output")
    return parser.parse_args(argv)


def _is_described(args: argparse.Namespace, kind: type[Folder]) -> bool:
    return args.action != "write" and Path(args.folder, kind.MANIFEST).exists()


def _starting_point(args: argparse.Namespace) -> Matmul:
    if args.pypto:
        return PYPTO[int(args.pypto) - 1]
    if _is_described(args, MatmulFolder):
        return read_matmul(args.folder)
    if args.shape is None:
        lacking = f"{args.folder} has no {MatmulFolder.MANIFEST}; " * (args.action != "write")
        raise UsageError(f"{lacking}give --shape M,K,N, --pypto N or --case CASE")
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
    return Matmul(*types, m, k, n, _tile(args, start.tile), args.trans_b or start.trans_b)


def _folder(args: argparse.Namespace) -> Folder:
    if args.action != "write" and not args.folder.is_dir():
        raise UsageError(f"there is no folder {args.folder}")
    if args.case is None and not _is_described(args, Folder):
        return MatmulFolder(args.folder, _matmul(args))
    for flag in _MATMUL_FLAGS.split():
        if getattr(args, flag) not in (None, False):
            raise UsageError(f"--{flag.replace('_', '-')} does not apply to a case string's folder")
    return Folder(args.folder, read_case(args.folder) if args.case is None else parse(args.case))


def _by_output(folder: Folder, paths: list[Path]) -> dict[str, Path]:
    if len(set(paths)) != len(paths) or len(paths) != len(folder.outputs):
        labels = ", ".join(each.label for each in folder.outputs.values())
        raise UsageError(f"give one file for each output, in this order: {labels}")
    return dict(zip(folder.outputs, paths, strict=True))


def _report(label: str, verdicts: dict[str, Verdict]) -> bool:
    words = {True: "OK", False: "FAIL"}
    passed = all(verdict.passed for verdict in verdicts.values())
    print(f"{label}: {words[passed]}")
    for title, verdict in verdicts.items():
        print(
            f"  {title}: {words[verdict.passed]} [{verdict.summary}]",
            *verdict.details,
            sep="\n    ",
        )
    return passed


def _run(args: argparse.Namespace, folder: Folder) -> bool:
    specs = backends.specs(args)
    saves = _by_output(folder, args.save) if args.save else {}
    if saves and len(specs) > 1:
        raise UsageError("--save keeps one output, so -b must name one backend")
    for path in saves.values():
        files.check_writable(path, overwrite=args.overwrite)
    inputs, judge = folder.read_inputs(), Judge(folder)
    passed = True
    for device in [spec.open() for spec in specs]:
        outputs = compute(folder.case, inputs, device)
        for name, path in saves.items():
            files.write_new(path, storage(outputs[name]).tobytes(), overwrite=args.overwrite)
        passed &= _report(device.name, judge.verdicts(outputs))
    return passed


def main(argv: list[str]) -> int:
    args = _arguments(argv)
    folder = _folder(args)
    if args.action == "write":
        *names, last = folder.write(args.seed, args.overwrite)
        print(f"wrote {', '.join(names)} and {last} in {args.folder}")
        return 0
    if args.action == "run":
        return int(not _run(args, folder))
    paths = _by_output(folder, args.outputs)
    outputs = {name: folder.outputs[name].read(path) for name, path in paths.items()}
    return int(not _report(", ".join(map(str, args.outputs)), Judge(folder).verdicts(outputs)))
