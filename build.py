"""Builds the C core: the Python extension and the ggml plugin, from the same objects.

`pip install .` runs it through `BuildExtension`. Run by hand, it rebuilds what has changed, in
place. CC and CFLAGS are honoured.
"""

import argparse
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import chain, groupby, product
from pathlib import Path

ROOT = Path(__file__).resolve().parent
CSRC = ROOT / "csrc"
BUILD = ROOT / "build"
MODULE = "backend.devices.sim._core"
IN_PLACE = ROOT / (MODULE.replace(".", "/") + sysconfig.get_config_var("EXT_SUFFIX"))
PLUGIN = Path("ggml_sim/libggml-sim.so")
PRELOAD = Path("ggml_sim/libggml-sim-preload.so")
APART = ("check", "preload")  # folders of csrc/ggml that are no part of the plugin

# Fused multiply-adds are written out, so that no compiler's choice of them moves a result.
FLAGS = "-std=gnu11 -O3 -fPIC -pthread -fvisibility=hidden -D_GNU_SOURCE -Wall -Wextra"
FLAGS += " -fno-math-errno -fno-strict-aliasing -ffp-contract=off"

# On unrolled kernels gcc spends a third of its time on alias queries that find nothing, and on
# collecting its own garbage.
GCC_LIMITS = {
    "sccvn-max-alias-queries-per-access": 50,
    "dse-max-alias-queries-per-store": 16,
    "ipa-max-aa-steps": 500,
    "ggc-min-heapsize": 512 * 1024,
}


@dataclass(frozen=True)
class Target:
    """An instruction set: its header in csrc/simd, and the flags that turn it on."""

    name: str
    machines: tuple[str, ...]
    header: str
    flags: str = ""


AVX2 = "-mavx2 -mfma -mf16c -mbmi -mbmi2"
AVX512 = f"{AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl"
VNNI = f"{AVX512} -mavx512vnni"
TARGETS = (  # best first
    Target("avx512_bf16", ("x86_64",), "avx512", f"{VNNI} -mavx512bf16 -mavx512vbmi -mavx512vbmi2"),
    Target("avx512_vnni", ("x86_64",), "avx512", VNNI),
    Target("avx512", ("x86_64",), "avx512", AVX512),
    Target("avx_vnni", ("x86_64",), "avx2", f"{AVX2} -mavxvnni"),
    Target("avx2", ("x86_64",), "avx2", AVX2),
    Target("neon", ("aarch64", "arm64"), "neon", "-march=armv8.2-a+dotprod"),
    # Each primitive is many instructions here, so unrolled kernels would only be slow to compile.
    Target("portable", ("",), "portable", "-DSIM_KEEP_LOOPS"),
)
# The dot-product primitives and their constants, and a target's own name.
PER_TARGET = re.compile(r"\bVEC_DOT_|\bv[if]32_dot_|\bSIM_TARGET\b")
PLACEHOLDER = "any_target_of_this_width"
_PARSING = threading.Lock()  # so that one job precompiles a header, and the others wait for it


class BuildError(Exception):
    pass


def source_digest() -> str:
    """Names the state of the core's sources, to tell a stale extension from a fresh one."""
    digest = hashlib.sha256()
    for path in sorted(CSRC.rglob("*.[ch]")):
        if not path.is_relative_to(CSRC / "ggml"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def run_compiler(*arguments: str | Path) -> str:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    command = [*compiler, *arguments, *shlex.split(os.environ.get("CFLAGS", ""))]
    try:
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    except FileNotFoundError:
        raise BuildError(
            f"no C compiler named {compiler[0]!r}: install gcc or clang "
            "(on Debian, `apt install build-essential`), or name one in CC"
        ) from None
    except subprocess.CalledProcessError:
        raise BuildError(f"the compiler failed on {arguments[-1]}") from None


def compile_object(source: Path, flags: Sequence[str], suffix: str = ".o") -> Path:
    """Compiles `source`, unless neither it, its headers nor the command have changed."""
    command = repr((source, FLAGS, flags, os.environ.get("CC"), os.environ.get("CFLAGS")))
    name = f"{source.stem}-{hashlib.sha256(command.encode()).hexdigest()[:12]}"
    output = BUILD / f"objects/{name}{suffix}"
    rule = output.with_suffix(".d")
    if output.exists() and rule.exists():
        inputs = [ROOT / name for name in shlex.split(rule.read_text().replace("\\\n", ""))[1:]]
        built = output.stat().st_mtime_ns
        if all(path.exists() and path.stat().st_mtime_ns < built for path in inputs):
            return output
    output.parent.mkdir(parents=True, exist_ok=True)
    stage = "-S" if suffix == ".s" else "-c"
    run_compiler(*FLAGS.split(), f"-I{CSRC}", *flags, "-MMD", stage, "-o", output, source)
    return output


def compile_all(jobs: Iterable[tuple[Path, Sequence[str]]]) -> list[Path]:
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        return sorted(pool.map(lambda job: compile_object(*job), jobs))


def choose_targets(names: Sequence[str]) -> list[Target]:
    machine = run_compiler("-dumpmachine").strip()
    possible = [target for target in TARGETS if machine.startswith(target.machines)]
    chosen = [target for target in possible if target.name in names or not names]
    if len(chosen) < len(set(names)):
        raise BuildError(f"the targets for {machine} are {', '.join(t.name for t in possible)}")
    return chosen


@cache
def differs_by_target(source: Path) -> bool:
    """Whether a source, with our headers, may differ between targets of one vector width."""
    text = source.read_text()
    included = (CSRC / name for name in re.findall(r'#include "(?!simd/|base\.h)(.*)"', text))
    return bool(PER_TARGET.search(text)) or any(map(differs_by_target, included))


@cache
def preparsed_intrinsics(target: Target) -> list[str]:
    """Flags that spare each file the reading of immintrin.h, which takes longer than most do.

    ccache keeps nothing that was compiled with them, so it gets none."""
    compiler = shlex.split(os.environ.get("CC", "cc"))[0]
    if "x86_64" not in target.machines or "ccache" in str(shutil.which(compiler)):
        return []
    flags = [*FLAGS.split(), *target.flags.split()]
    command = repr((flags, os.environ.get("CFLAGS"), run_compiler("--version")))
    header = BUILD / f"objects/intrinsics-{hashlib.sha256(command.encode()).hexdigest()[:12]}.h"
    parsed, partial = header.with_suffix(".h.gch"), header.with_suffix(".partial")
    if not parsed.exists():
        header.parent.mkdir(parents=True, exist_ok=True)
        header.write_text("#include <immintrin.h>\n")
        run_compiler(*flags, "-c", "-o", partial, "-x", "c-header", header)
        partial.replace(parsed)
    return ["-include", str(header)]


@cache
def compiler_flags() -> list[str]:
    if "clang" in run_compiler("--version"):
        return ["-Wno-pass-failed"]  # it reports each hint to unroll that it did not follow
    return [f"--param={name}={limit}" for name, limit in GCC_LIMITS.items()]


def target_flags(target: Target, name: str) -> list[str]:
    header = f'-DSIM_SIMD_HEADER="simd/{target.header}.h"'
    with _PARSING:
        return [
            f"-DSIM_TARGET={name}",
            header,
            *target.flags.split(),
            *compiler_flags(),
            *preparsed_intrinsics(target),
        ]


def compile_for(source: Path, targets: Sequence[Target]) -> list[Path]:
    """An object for each of some targets that share a header.

    Most sources are compiled once, for the plainest such target. The assembly is then copied
    under each target's names, so that its calls reach that target's own kernels."""
    plainest, *others = (each for each in TARGETS[::-1] if each.header == targets[0].header)
    if not others or differs_by_target(source):
        return [compile_object(source, target_flags(each, each.name)) for each in targets]
    assembly = compile_object(source, target_flags(plainest, PLACEHOLDER), ".s")
    objects = [assembly.with_suffix(f".{target.name}.o") for target in targets]
    for target, output in zip(targets, objects, strict=True):
        if not output.exists() or output.stat().st_mtime_ns <= assembly.stat().st_mtime_ns:
            renamed = output.with_suffix(".s")
            renamed.write_text(assembly.read_text().replace(PLACEHOLDER, target.name))
            run_compiler("-Wno-unused-command-line-argument", "-c", "-o", output, renamed)
            renamed.unlink()
    return objects


def compile_core(target_names: Sequence[str] = ()) -> list[Path]:
    """The runtime at baseline flags, and the ops and kernels for each target."""
    targets = choose_targets(target_names)
    listed = "-DSIM_TARGETS=" + " ".join(f"X({target.name})" for target in targets)
    runtime = compile_all(
        (source, [listed] if source.stem == "target" else []) for source in CSRC.glob("runtime/*.c")
    )
    sources = [source for layer in ("kernels", "ops") for source in (CSRC / layer).rglob("*.c")]
    sources.sort(key=lambda source: not differs_by_target(source))  # the longest jobs first
    widths = [list(group) for _, group in groupby(targets, lambda target: target.header)]
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        objects = pool.map(lambda job: compile_for(*job), product(sources, widths))
        return sorted(chain(runtime, *objects))


def link(objects: Sequence[Path], output: Path, *flags: str) -> None:
    """Replaces `output` at a stroke, since a running process may have it mapped."""
    output.parent.mkdir(parents=True, exist_ok=True)
    if sys.platform == "darwin":
        flags += ("-undefined", "dynamic_lookup")
    partial = output.with_suffix(".partial")
    run_compiler("-shared", "-pthread", *objects, *flags, "-lm", "-o", partial)
    partial.replace(output)


def build_extension(core: Sequence[Path], output: Path) -> None:
    import cffi

    include = Path(sysconfig.get_path("include"))
    if not (include / "Python.h").exists():
        raise BuildError("Python's headers are missing (on Debian, `apt install python3-dev`)")
    objects = [*core, *compile_all((c, [f"-isystem{include}"]) for c in CSRC.glob("python/*.c"))]
    headers = [CSRC / "api.h", CSRC / "python/program.h"]
    interface = "".join(header.read_text() for header in headers).splitlines()
    ffi = cffi.FFI()
    ffi.cdef("\n".join(line for line in interface if not line.startswith("#")))
    ffi.cdef('const char *source_digest(void); extern "Python" int poll_signals(void *);')
    digest = f'static const char *source_digest(void) {{ return "{source_digest()}"; }}'
    includes = "".join(f'#include "{header.relative_to(CSRC)}"\n' for header in headers)
    ffi.set_source(MODULE, includes + digest, compiler_verbose=False)
    binding = BUILD / "binding.c"
    ffi.emit_c_code(str(binding))
    flags = ["-U_GNU_SOURCE", "-fvisibility=default", f"-I{include}", "-w"]
    link([*objects, compile_object(binding, flags)], output)


def check_declarations(ggml_src: Path) -> None:
    """`ggml_src` is the source of ggml, of llama.cpp or of llama-cpp-python."""
    places = [ggml_src.resolve() / inner for inner in (".", "ggml", "vendor/llama.cpp/ggml")]
    ggml = next((place for place in places if (place / "src/ggml-backend-impl.h").exists()), None)
    if ggml is None:
        raise BuildError(f"{ggml_src} does not hold ggml's source: no src/ggml-backend-impl.h")
    headers = [f"-isystem{ggml}/include", f"-isystem{ggml}/src", f"-I{CSRC}"]
    run_compiler(*headers, "-fsyntax-only", CSRC / "ggml/check/declarations.c")


def build_plugin(core: Sequence[Path], output: Path) -> None:
    sources = [c for c in (CSRC / "ggml").rglob("*.c") if c.parent.name not in APART]
    adapter = compile_all((source, []) for source in sources)
    # Pool threads may outlive the host's dlclose.
    stay_loaded = [] if sys.platform == "darwin" else ["-Wl,-z,nodelete"]
    link([*core, *adapter], output, "-ldl", *stay_loaded)


def build_package(root: Path, extension: Path, target_names: Sequence[str] = ()) -> list[Path]:
    """Builds every library of the packages under `root`, and gives their paths."""
    core = compile_core(target_names)
    build_extension(core, extension)
    build_plugin(core, root / PLUGIN)
    if sys.platform != "linux":
        return [extension, root / PLUGIN]
    link([compile_object(CSRC / "ggml/preload/preload.c", [])], root / PRELOAD, "-ldl")
    return [extension, root / PLUGIN, root / PRELOAD]


def __getattr__(name: str) -> type:
    """Defines `BuildExtension` on demand, so that nothing else here needs setuptools."""
    if name != "BuildExtension":
        raise AttributeError(name)
    from setuptools import Extension
    from setuptools.command.build_ext import build_ext

    class BuildExtension(build_ext):
        def build_extension(self, ext: Extension) -> None:
            output = Path(self.get_ext_fullpath(ext.name)).resolve()
            root = output.parents[MODULE.count(".")]
            try:
                libraries = build_package(root, output)
            except BuildError as error:
                raise SystemExit(f"error: {error}") from None
            # Inside the checkout the sources shadow the installed package, so they need it too.
            for built in libraries:
                in_place = ROOT / built.relative_to(root)
                if built != in_place:
                    in_place.unlink(missing_ok=True)
                    shutil.copy(built, in_place)

    return BuildExtension


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--target",
        action="append",
        default=[],
        choices=[target.name for target in TARGETS],
        help="build only this instruction set; may be repeated",
    )
    parser.add_argument(
        "--ggml-src",
        type=Path,
        metavar="DIR",
        help="check our declarations against this source of ggml, and build only the plugin, "
        "as ./libggml-sim.so",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        help="where to write the extension, or with --ggml-src the plugin",
    )
    options = parser.parse_args()
    try:
        if options.ggml_src:
            check_declarations(options.ggml_src)
            outputs = [options.output or ROOT / PLUGIN.name]
            build_plugin(compile_core(options.target), outputs[0])
        elif options.output:
            outputs = [options.output]
            build_extension(compile_core(options.target), outputs[0])
        else:
            outputs = build_package(ROOT, IN_PLACE, options.target)
        print(*outputs, sep="\n")
    except BuildError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
