"""Generates text from a Llama-style GGUF file, with one plan for the prompt and every token.

python examples/llama.py model.gguf "Once upon a time" --tokens 64
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import gguf
import numpy as np
from byte_pairs import Tokenizer

import backend

BATCH = 512  # prompt tokens in one run


def build_graph(file: gguf.GGUFReader, context: int) -> backend.Tensor:
    """From `tokens` at `positions`, to the logits that follow the token at row `last`."""

    def setting(name: str, default: Any = None) -> Any:
        field = file.get_field(f"llama.{name}")
        return default if field is None else field.contents()

    weights: dict[str, Any] = {}
    for tensor in file.tensors:
        kind, name = backend.dtype(tensor.tensor_type), tensor.name.removesuffix(".weight")
        data = tensor.data
        weights[name] = backend.Quantized(data, kind) if kind.is_block else data.view(kind.numpy)
    heads = setting("attention.head_count")
    kv_heads = setting("attention.head_count_kv", heads)
    width = weights["blk.0.attn_q"].shape[0] // heads

    count, keys = backend.extent("count", BATCH), backend.extent("keys", context)
    positions = backend.input("positions", (count,), "i32")

    def norm(name: str, x: Any) -> Any:
        return backend.rms_norm(x, setting("attention.layer_norm_rms_epsilon")) * weights[name]

    def project(name: str, x: Any) -> Any:
        return backend.mul_mat(backend.pack(weights[name]), x)

    def rotate(x: Any) -> Any:
        base, factors = setting("rope.freq_base", 1e4), weights.get("rope_freqs")
        dims = setting("rope.dimension_count")
        return backend.rope(x, positions, n_dims=dims, freq_base=base, freq_factors=factors)

    def cached(x: Any) -> Any:
        cache = backend.state(np.zeros((1, kv_heads, context, width), np.float16))
        return backend.set_rows(cache, x.swapaxes(1, 2), positions)[:, :, :keys]

    x = backend.get_rows(weights["token_embd"], backend.input("tokens", (count,), "i32"))
    for layer in (f"blk.{i}" for i in range(setting("block_count"))):
        h = norm(f"{layer}.attn_norm", x)
        q, k, v = (project(f"{layer}.attn_{n}", h).reshape(1, count, -1, width) for n in "qkv")
        q, k, v = rotate(q).swapaxes(1, 2), cached(rotate(k)), cached(v)
        h = backend.flash_attn_ext(q, k, v, causal=True).reshape(count, -1)
        x = project(f"{layer}.attn_output", h) + x
        h = norm(f"{layer}.ffn_norm", x)
        h = backend.swiglu(project(f"{layer}.ffn_gate", h), project(f"{layer}.ffn_up", h))
        x = project(f"{layer}.ffn_down", h) + x
    x = norm("output_norm", backend.get_rows(x, backend.input("last", (1,), "i32")))
    logits: backend.Tensor = project("output" if "output" in weights else "token_embd", x)
    return logits[0]


class Llama:
    def __init__(self, file: gguf.GGUFReader, context: int, threads: int | None = None) -> None:
        backends = [backend.get("SIM0", threads=threads), "CPU"]
        self.plan = backend.compile(build_graph(file, context), backends)
        self.length = 0  # tokens in the cache

    def feed(self, tokens: Sequence[int]) -> Any:
        """Adds tokens to the cache, and returns the logits of the next."""
        for start in range(0, len(tokens), BATCH):
            batch = np.array(tokens[start : start + BATCH], np.int32)
            end = self.length + len(batch)
            positions = np.arange(self.length, end, dtype=np.int32)
            last = np.array([len(batch) - 1], np.int32)
            logits = self.plan.run(tokens=batch, positions=positions, last=last, keys=end)
            self.length = end
        return logits

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        for _ in range(count):
            prompt = [int(backend.argmax(self.feed(prompt)))]
            yield prompt[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file of the llama architecture")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    if not options.prompt or options.tokens < 1:
        parser.error("give a prompt, and at least one token to generate")
    try:
        file = gguf.GGUFReader(options.model)
        if "llama.block_count" not in file.fields or "llama.rope.scaling.factor" in file.fields:
            raise ValueError("only the llama architecture without RoPE scaling is supported")
        tokenizer = Tokenizer(file)
        prompt = tokenizer.encode(options.prompt)
        model = Llama(file, len(prompt) + options.tokens, options.threads)
    except (OSError, ValueError, KeyError, backend.BackendError) as error:
        sys.exit(f"error: {options.model}: {error}")

    print(options.prompt, end="", flush=True)
    times = []
    for token in model.generate(prompt, options.tokens):
        times.append(time.perf_counter())
        if token == tokenizer.end:
            break
        sys.stdout.buffer.write(tokenizer.decode(token))
        sys.stdout.buffer.flush()
    print()
    if len(times) > 1:
        print(f"{(len(times) - 1) / (times[-1] - times[0]):.1f} tokens/s", file=sys.stderr)


if __name__ == "__main__":
    main()
