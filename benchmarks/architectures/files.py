"""Writes a GGUF file of any architecture. llama.cpp itself says which tensors it must hold."""

import ctypes
import math
import re
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as api
import numpy as np
from gguf import GGMLQuantizationType as Kind, GGUFValueType

from benchmarks import synthetic
from benchmarks.architectures.metadata import Keys, keys_of
from benchmarks.gguf_files import save
from benchmarks.host_ggml import Tensor, ggml
from benchmarks.synthetic import Design
from ggml_sim import PluginError, llama

SMALL = Design(2, 128, 128, 2, 1, 288, kind="F32", exceptions={}, embedding_kind="F32", context=256)

# The scales of NVFP4's matrices, which llama.cpp offers every model.
OMITTED = r"\.(input_)?scale$"
# Optional tensors that make llama.cpp build the graph of another architecture.
MISLEADING = {"rwkv6qwen2": "time_mix_first"}
# Matrices that stay f32 in a quantized model.
UNQUANTIZED = r"norm|gate_inp|conv|position_embd|token_types|time_mix|lerp|rel_b|altup|laurel|_ape"
FEWEST_ROWS = 16  # a shorter one may be a few vectors, which are not multiplied as a matrix
# The mean and deviation of the tensors that are not plain matrices. The first match holds.
DRAWS = {
    r"ssm_a$": (-1.0, 0.1),  # states must decay
    r"attn_q_norm.weight": (0.3, 0.03),  # Gemma does not scale its scores, so they would be extreme
    r"(enc|dec)\..*attn_q\.": (0.0, 0.01),  # nor does T5
    r"altup.*coef": (0.0, 0.05),
    r"post.*norm.weight": (0.3, 0.03),  # whole ones make a deep Gemma amplify rounding
    r"rope_f|ffn\.act|scale": (1.0, 0.1),
    r"norm.*(?<!bias)$": (1.0, 0.1),
    r"bias$": (0.0, 0.1),
}


class _Opening(ctypes.Structure):
    """gguf_init_params"""

    _fields_ = (("no_alloc", ctypes.c_bool), ("ctx", ctypes.c_void_p))


def architectures() -> list[str]:
    """Those that the library has a name for. Only its C++ interface lists them."""
    name_of = api.llama_cpp._lib["_Z13llm_arch_name8llm_arch"]
    name_of.restype = ctypes.c_char_p
    names: list[str] = []
    while "unknown" not in (name := name_of(len(names)).decode()):
        names.append(name)
    return sorted(names)


def _value_type(value: Any) -> GGUFValueType:
    if isinstance(value, np.generic):
        return GGUFValueType[value.dtype.name.upper()]
    return GGUFValueType.UINT32 if type(value) is int else GGUFValueType.get_type(value)


def _start(architecture: str, design: Design, keys: Keys, path: Path) -> gguf.GGUFWriter:
    design = replace(design, vocabulary=keys.get("vocab_size", design.vocabulary))
    writer = synthetic.start(design, path, architecture)
    writer.add_token_type_count(2)
    for name, value in keys.items():
        key = name if name.startswith("xielu.") else f"{architecture}.{name}"
        writer.kv_data[0].pop(key, None)
        if np.ndim(value):
            writer.add_key_value(key, list(value), GGUFValueType.ARRAY, _value_type(value[0]))
        else:
            writer.add_key_value(key, value, _value_type(value))
    return writer


def _shapes(architecture: str, design: Design, keys: Keys) -> dict[str, tuple[int, ...]]:
    """Of every tensor that llama.cpp would use, the optional ones too."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "metadata.gguf")
        save(_start(architecture, design, keys, path))
        metadata = ggml.gguf_init_from_file(bytes(path), _Opening(True))
    shapes = {}

    def note(address: int, _: None) -> None:
        tensor = Tensor.from_address(address)
        sizes = list(tensor.ne)
        while sizes[1:] and sizes[-1] == 1:
            sizes.pop()
        shapes[tensor.name] = tuple(sizes[::-1])

    loading = api.llama_model_default_params()
    loading.n_gpu_layers = 0
    callback = api.llama_model_set_tensor_data_t(note)
    model = api.llama_model_init_from_user(metadata, callback, None, loading)
    if model:
        api.llama_model_free(model)
    ggml.gguf_free(ctypes.c_void_p(metadata))
    if not model:
        raise PluginError(f"llama.cpp could not build {architecture}: {''.join(llama._log[-4:])}")
    return shapes


def _kept(shapes: Mapping[str, tuple[int, ...]], omit: str) -> dict[str, tuple[int, ...]]:
    """Experts whose joined gate and up matrices are omitted get the two apart."""
    kept = {}
    for name, shape in shapes.items():
        if not re.search(omit, name):
            kept[name] = shape
        elif name.endswith("gate_up_exps.weight"):
            half = shape[0], shape[1] // 2, shape[2]
            kept |= {name.replace("gate_up", part): half for part in ("gate", "up")}
    return kept


def _kind(name: str, shape: tuple[int, ...], design: Design, kinds: Mapping[str, str]) -> Kind:
    if not name.endswith(".weight") or len(shape) < 2 or shape[-2] < FEWEST_ROWS:
        return Kind.F32
    rules = *kinds.items(), (UNQUANTIZED, "F32"), (r"^(token_embd|output)\.", design.embedding_kind)
    wanted = next((kind for pattern, kind in rules if re.search(pattern, name)), design.kind)
    fitting = (Kind[kind] for kind in (wanted, "Q8_0", "F32"))
    return next(kind for kind in fitting if shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0)


def _values(name: str, shape: tuple[int, ...], kind: Kind, rng: np.random.Generator) -> Any:
    if kind != Kind.F32:
        return synthetic.random_matrix(kind, shape, rng)
    draws = (draw for pattern, draw in DRAWS.items() if re.search(pattern, name))
    mean, deviation = next(draws, (0, shape[-1] ** -0.5))
    return (rng.random(shape, np.float32) - 0.5) * (deviation * math.sqrt(12)) + mean


def write(
    architecture: str,
    path: Path,
    design: Design = SMALL,
    keys: Keys | None = None,
    omit: str = OMITTED,
    kinds: Mapping[str, str] | None = None,
) -> None:
    """`keys` override the architecture's own. Tensors whose names match `omit` are left out.
    A matrix has the type of the first pattern of `kinds` that its name matches, if any does.

    Of the design, `exceptions` and `tied` are not used.
    """
    keys = keys_of(architecture, design) | (keys or {})
    writer = _start(architecture, design, keys, path)
    rng = np.random.default_rng(0)
    for name, shape in _kept(_shapes(architecture, design, keys), omit).items():
        if MISLEADING.get(architecture) not in name.split("."):
            kind = _kind(name, shape, design, kinds or {})
            writer.add_tensor(name, _values(name, shape, kind, rng), raw_dtype=kind)
    save(writer)
