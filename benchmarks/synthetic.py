"""The parts of GGUF models with random weights, and a whole one in Llama's style.

Run as a program, it writes such models into a folder, and keeps those that are there.
"""

import argparse
import ctypes
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from benchmarks.gguf_files import make_once, save
lazy from benchmarks.host_ggml import ggml

POOL_BLOCKS = 2048
# ggml takes seconds to set up its search for these, and wants an importance matrix for some.
_CODEBOOK_TYPES = ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")


@dataclass(frozen=True)
class Design:
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int
    experts: int = 0
    experts_used: int = 0
    kind: str = "Q4_K"
    # Matrices of another type. As in Q4_K_M, these are in every other layer only.
    exceptions: Mapping[str, str] = field(
        default_factory=lambda: {"attn_v": "Q6_K", "ffn_down": "Q6_K"}
    )
    embedding_kind: str = "Q6_K"
    tied: bool = True
    context: int = 8192


DESIGNS = {
    "1b": Design(16, 2048, 8192, 32, 8, 128256),  # the shapes of Llama 3.2 1B
    "moe": Design(12, 1024, 512, 16, 8, 49152, experts=32, experts_used=8),
    "mixed": Design(
        12, 1024, 4096, 16, 4, 32000, exceptions={"attn_k": "IQ3_S", "ffn_up": "IQ3_S"}
    ),
}


def _drawn_blocks(kind: gguf.GGMLQuantizationType, deviation: float) -> Any:
    """Of a type whose blocks are an f16 scale, followed by bits that are all valid."""
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(0).integers(256, size=(POOL_BLOCKS, size), dtype=np.uint8)
    scales = blocks[:, :2].view(np.float16)
    scales[:] = 1
    scales[:] = deviation / gguf.dequantize(blocks, kind).std(axis=1, keepdims=True)
    return blocks


@cache
def _pool(kind: gguf.GGMLQuantizationType, columns: int) -> Any:
    """Blocks of weights that keep a row's variance."""
    if kind.name in _CODEBOOK_TYPES:
        return _drawn_blocks(kind, columns**-0.5)
    block, size = gguf.GGML_QUANT_SIZES[kind]
    values = np.random.default_rng(0).normal(0, columns**-0.5, (POOL_BLOCKS, block)).astype("f")
    with suppress(NotImplementedError):
        return gguf.quantize(values, kind).view(np.uint8)
    # The gguf package only reads the other types.
    blocks = np.empty((POOL_BLOCKS, size), np.uint8)
    start, rows, length = map(ctypes.c_int64, (0, POOL_BLOCKS, block))
    ggml.ggml_quantize_chunk(kind, values.ctypes, blocks.ctypes, start, rows, length, None)
    return blocks


def random_matrix(
    kind: gguf.GGMLQuantizationType, shape: tuple[int, ...], rng: np.random.Generator
) -> Any:
    """Its bytes, a row of them for each row."""
    *outer, columns = shape
    choices = rng.integers(POOL_BLOCKS, size=(*outer, columns // gguf.GGML_QUANT_SIZES[kind][0]))
    return _pool(kind, columns)[choices].reshape(*outer, -1)


def _matrices(design: Design) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    width, kv_width = design.width, design.width // design.heads * design.kv_heads
    experts, suffix = ((design.experts,), "_exps") if design.experts else ((), "")
    yield "token_embd", design.embedding_kind, (design.vocabulary, width)
    if not design.tied:
        yield "output", design.embedding_kind, (design.vocabulary, width)
    for layer in range(design.layers):
        shapes = {
            "attn_q": (width, width),
            "attn_k": (kv_width, width),
            "attn_v": (kv_width, width),
            "attn_output": (width, width),
            "ffn_gate": (*experts, design.hidden, width),
            "ffn_up": (*experts, design.hidden, width),
            "ffn_down": (*experts, width, design.hidden),
        }
        for name, shape in shapes.items():
            kind = design.exceptions.get(name, design.kind) if layer % 2 else design.kind
            yield f"blk.{layer}.{name}{suffix if len(shape) == 3 else ''}", kind, shape
        if experts:
            yield f"blk.{layer}.ffn_gate_inp", "F32", (design.experts, width)


def start(design: Design, path: Path, architecture: str = "llama") -> gguf.GGUFWriter:
    """A file with the design's sizes, and a vocabulary that spells any text in bytes."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(design.layers)
    writer.add_context_length(design.context)
    writer.add_embedding_length(design.width)
    writer.add_feed_forward_length(design.hidden)
    writer.add_head_count(design.heads)
    writer.add_head_count_kv(design.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_expert_count(design.experts)
    writer.add_expert_used_count(design.experts_used)
    writer.add_vocab_size(design.vocabulary)
    kinds = dict.fromkeys(["<unk>", "<s>", "</s>"], gguf.TokenType.CONTROL)
    kinds |= {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    kinds |= {f"\u2581w{i}": gguf.TokenType.NORMAL for i in range(len(kinds), design.vocabulary)}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(kinds))
    writer.add_token_types(list(kinds.values()))
    return writer


def write(design: Design, path: Path) -> None:
    writer = start(design, path)
    norms = [f"blk.{i}.{name}_norm" for i in range(design.layers) for name in ("attn", "ffn")]
    for name in ("output_norm", *norms):
        writer.add_tensor(f"{name}.weight", np.ones(design.width, np.float32))
    rng = np.random.default_rng(1)
    for name, kind_name, shape in _matrices(design):
        kind = gguf.GGMLQuantizationType[kind_name]
        writer.add_tensor(f"{name}.weight", random_matrix(kind, shape, rng), raw_dtype=kind)
    save(writer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", choices=DESIGNS, help="(default: all)")
    options = parser.parse_args()
    for name in options.names or DESIGNS:
        print(make_once(options.folder / f"synthetic-{name}.gguf", partial(write, DESIGNS[name])))


if __name__ == "__main__":
    main()
