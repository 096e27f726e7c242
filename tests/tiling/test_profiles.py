"""What each profile refuses, that its plan is what runs, and the `tiling` command."""

import json

import numpy as np
import pytest

import backend
from backend.tiling import PROFILES, Profile, get_profile
from testops.case import parse
from testops.cases import RECORDS
from testops.check import Status, check, supported
from testops.running.selection import select


@pytest.mark.parametrize(
    ("name", "bf16", "u16", "scatter_max"),
    [
        (None, True, True, True),
        ("ascend910", False, False, False),
        ("ascend310p", False, False, False),
        ("ascend310b", True, False, False),
        ("ascend910b", True, False, True),
        ("ascend910_93", True, False, True),
        (" Ascend950 ", True, True, True),
    ],
)
def test_the_support_table(name, bf16, u16, scatter_max):
    device = backend.get("SIM0", profile=name)
    expected = {
        "ARGMAX(type=bf16)": bf16,
        "ARGMAX(type=u16)": u16,
        "ARGMAX(type=f16)": True,
        "GATHER(type=u16)": True,
        "SCATTER_MAX()": scatter_max,
        "SCATTER_MAX(type=f16)": not name,
        "SCATTER_MAX(type_idx=i64)": not name,
    }
    assert {text: bool(supported(parse(text), device)) for text in expected} == expected


def test_the_executor_falls_back_and_says_why():
    x = np.array([1, 9, 3], backend.dtype("bf16").numpy)
    chip = backend.get("SIM0", profile="ascend910")
    plan = backend.compile(backend.argmax(backend.constant(x)), [chip, "CPU"])
    assert "on CPU (refused by SIM0: ascend910 has no ARGMAX of bf16)" in plan.explain()
    assert plan.run() == 1


def test_support_prints_the_reason(testops):
    _, out, _ = testops("support", "-j0", "--profile", "ascend910b", "-o", "ARGMAX(type=u16)")
    assert "NOT SUPPORTED [SIM0] ascend910b has no ARGMAX of u16" in out


def test_run_time_extents_are_refused():
    n = backend.extent("n", 100)
    values, _ = backend.scatter_max(
        backend.input("src", (n, 4)), backend.input("index", (n,), "i32"), dim_size=3
    )
    assert "extents" in backend.get("SIM0", profile="ascend950").supports_op(values).reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profile": "ascend910c"}, "unknown profile 'ascend910c'; did you mean"),
        ({"profile": 910}, "profile is 910"),
        ({"profile": "ascend950", "cores": 0}, "cores is 0"),
        ({"profile": "ascend950", "cores": 1.5}, "cores is 1.5"),
        ({"profile": "ascend950", "buffer_size": -1}, "buffer_size is -1"),
        ({"cores": 40}, "need a profile"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(backend.InvalidArgument, match=message):
        backend.get("SIM0", **options)


def test_the_hardware_and_its_overrides():
    chips = [get_profile(name) for name in ("ascend910b", "ascend910_93", "ascend950")]
    chips.append(get_profile("ascend950", cores=56, buffer_size=99_999))
    sizes = [(chip.cores, chip.buffer_size) for chip in chips]
    assert sizes == [(48, 196352), (48, 196352), (64, 253952), (56, 99_999)]


def test_the_kernel_runs_the_pieces_it_is_given():
    class LosesItsLastPiece(Profile):
        def lower(self, node):
            return {name: pieces[:-1] for name, pieces in super().lower(node).items()}

    fields = [*vars(get_profile("ascend910b", cores=2)).values()]
    src = np.arange(12, dtype=np.float32).reshape(3, 4)
    with backend.using(backend.get("SIM0", profile=LosesItsLastPiece(*fields))):
        _, rows = backend.scatter_max(src, np.zeros(3, np.int32))
    assert rows.tolist() == [[2, 2, 1, 1]]  # core 1 had the right half of the leftover row


def test_a_small_buffer_is_an_error_and_not_a_fallback():
    out = np.full(1, 77, np.float32), np.full(1, 77, np.int32)
    chip = backend.get("SIM0", profile="ascend910b", buffer_size=2000)
    with backend.using(chip, "CPU"), pytest.raises(ValueError, match="buffer_size is 2000"):
        backend.scatter_max(np.ones(5, np.float32), np.zeros(5, np.int32), out=out)
    assert out[0] == out[1] == 77


@pytest.mark.parametrize("name", PROFILES)
def test_pyptos_small_matmuls_pass(name):
    cases = select(["MUL_MAT"], "pypto").entries
    assert len(cases) == 38
    device = backend.get("SIM0", profile=name)
    small = [case for case in cases if case.m * case.k <= 2**16]
    assert {check(case, device).status for case in small} == {Status.OK}
    refused = [number for number, case in enumerate(cases, 1) if not supported(case, device)]
    assert refused == ([22, 23] if PROFILES[name].cube_buffers else [])


def test_a_split_k_case_of_pypto_is_a_matmul_and_then_an_add():
    case = select(["MUL_MAT"], "split_k=1,pypto").entries[0]
    operands = RECORDS["MUL_MAT"].inputs(case)
    leaves = {name: backend.input(name, o.shape, o.type) for name, o in operands.items()}
    (result,) = RECORDS["MUL_MAT"].graph(case, leaves, {"out": None})
    assert (result.op, result.sources[0].op) == ("ADD", "MUL_MAT")
    assert result.sources[0].params["split_k"]


def tiling(testops, case, *flags):
    status, out, _ = testops("tiling", case, "--profile", "ascend910b", "--output", "json", *flags)
    assert status == 0
    return json.loads(out)


def tiled(m, k, n, more=""):
    return (
        f"MUL_MAT(type_a=f16,type_b=f16,m=999,n=999,k=999,cube_m={m},cube_k={k},cube_n={n}{more})"
    )


def test_tiling_gives_a_cube_tiles_buffers(testops):
    plan = tiling(testops, tiled([20, 40], [64, 128, 4096], [48, 96]))
    assert {row["buffer"]: (row["bytes"], row["size"]) for row in plan["buffers"]} == {
        "L0A": (32 * 64 * 2, 65536),
        "L0B": (48 * 64 * 2, 65536),
        "L0C": (32 * 48 * 4, 131072),
        "L1": ((48 * 128 + 96 * 1008) * 2, 524288),  # B's block ends with the matrix
    }


@pytest.mark.parametrize(
    ("case", "rule"),
    [
        (tiled([16, 16], [24, 24], [16, 16]), "its k in L0 is 24"),
        (tiled([16, 16], [32, 32], [16, 16], ",type_c=i32").replace("f16", "i8"), "multiple of 32"),
        (tiled([144, 144], [256, 256], [16, 16]), "73728 bytes of L0A, which has 65536"),
        (tiled([16, 16], [256, 256], [144, 144]), "73728 bytes of L0B"),
        (tiled([256, 256], [16, 16], [256, 256]), "262144 bytes of L0C"),
        (tiled([128, 512], [128, 512], [128, 128]), "655360 bytes of L1"),
    ],
)
def test_a_tile_that_pypto_refuses_is_refused(testops, case, rule):
    status, _, err = testops("tiling", case, "--profile", "ascend910b")
    assert status == 2
    assert rule in err
    assert (testops("tiling", case, "--profile", "ascend950")[0] == 0) == ("L0C" in rule)


def test_tiling_gives_each_cores_share(testops):
    plan = tiling(testops, "SCATTER_MAX(n=81,tail=[10,10])", "--cores", 40)
    assert [each["name"] for each in plan["passes"]] == ["max", "argmax"]
    first = plan["passes"][0]
    assert first["tiling"]["idxNumPerCore"] == 2
    assert sum(share["elements"] for share in first["cores"]) == 8100
    assert first["cores"][39] == {
        "core": 39,
        "first_row": 78,
        "rows": 2,
        "leftover": {"row": 80, "column": 98, "columns": 2},
        "elements": 202,
        "pieces": 2,
        "buffer_bytes": 1024 + 32 + 2 * 416,
    }


def test_tiling_prints_tables(testops):
    status, out, _ = testops("tiling", "SCATTER_MAX(n=96,tail=[20000])", "--profile", "ascend910b")
    lines = [line.split() for line in out.splitlines()]
    assert status == 0
    assert ["tilingKey", "0", "1"] in lines
    assert ["0-47", "0-95", "40000", "4", "196320"] in lines
    assert "max pass: 161056 of 196352 buffer bytes (82.0%)" in out


@pytest.mark.parametrize(
    ("case", "cuts"),
    [
        ("GATHER(view=[3,20],tile=[2,8])", [["0", 4, 3, 2, 2, 3], ["1", 32, 20, 2, 8, 5]]),
        (
            "MUL_MAT(m=70,n=33,k=99,cube_m=[16,32],cube_k=[16,64,32],cube_n=[16,16],split_k=1,pypto=1)",
            [["m", 33, 32, 2, 16, 3], ["k, split", 99, 32, 4, 16, 7], ["n", 70, 16, 5, 16, 5]],
        ),
    ],
)
def test_tiling_counts_views_and_cube_tiles(testops, case, cuts):
    assert [list(cut.values()) for cut in tiling(testops, case)["cuts"]] == cuts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["SCATTER_MAX()"], "--profile"),
        (["SCATTER_MAX()", "--profile", "ascend910"], "ascend910 has no SCATTER_MAX"),
        (["SCATTER_MAX()", "--profile", "x"], "unknown profile"),
        (["SCATTER_MAX()", "--profile", "ascend950", "--buffer-size", "9"], "buffer_size is 9"),
        (["SCATTER_MAX(n=", "--profile", "ascend950"], "expected OP"),
        (["SOFT_MAX()", "--profile", "ascend950"], "SOFT_MAX has no tile plan"),
    ],
)
def test_tiling_refuses_in_one_line(testops, arguments, message):
    status, out, err = testops("tiling", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
