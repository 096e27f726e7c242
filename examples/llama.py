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
from gguf_model import Model
from gguf_tokenizer import Tokenizer

import backend

BATCH = 512  # prompt tokens in one run


def rope_settings(model: Model, width: int) -> dict[str, Any]:
    scaling = model.setting("rope.scaling.type", "linear")
    if scaling not in ("none", "linear"):
        raise ValueError(f"its RoPE scaling is {scaling}, which is not implemented")
    factor = model.setting("rope.scaling.factor", model.setting("rope.scale_linear", 0))
    has_factors = "rope_freqs.weight" in model
    return {
        "n_dims": model.setting("rope.dimension_count", width),
        "freq_base": model.setting("rope.freq_base", 1e4),
        "freq_scale": 1 / factor if factor and scaling == "linear" else 1,
        "freq_factors": model["rope_freqs.weight"] if has_factors else None,
    }


def build_graph(file: gguf.GGUFReader, context: int) -> backend.Tensor:
    """From `tokens` at `positions`, to the logits that follow the token at row `last`."""
    model = Model(file)
    heads = model.setting("attention.head_count")
    kv_heads = model.setting("attention.head_count_kv", heads)
    width = model["blk.0.attn_q.weight"].shape[0] // heads
    rotation = rope_settings(model, width)

    count, keys = backend.extent("count", BATCH), backend.extent("keys", context)
    positions = backend.input("positions", (count,), "i32")

    def norm(name: str, x: Any) -> Any:
        eps = model.setting("attention.layer_norm_rms_epsilon")
        return backend.rms_norm(x, eps) * model[f"{name}.weight"]

    def project(name: str, x: Any) -> Any:
        y = backend.mul_mat(backend.pack(model[f"{name}.weight"]), x)
        has_bias = name.startswith("blk.") and f"{name}.bias" in model
        return y + model[f"{name}.bias"] if has_bias else y

    def rotate(x: Any) -> Any:
        return backend.rope(x, positions, **rotation)

    def cached(x: Any) -> Any:
        cache = backend.state(np.zeros((1, kv_heads, context, width), np.float16))
        return backend.set_rows(cache, x.swapaxes(1, 2), positions)[:, :, :keys]

    x = backend.get_rows(model["token_embd.weight"], backend.input("tokens", (count,), "i32"))
    for layer in (f"blk.{i}" for i in range(model.setting("block_count"))):
        h = norm(f"{layer}.attn_norm", x)
        q, k, v = (project(f"{layer}.attn_{n}", h).reshape(1, count, -1, width) for n in "qkv")
        q, k, v = rotate(q).swapaxes(1, 2), cached(rotate(k)), cached(v)
        h = backend.flash_attn_ext(q, k, v, causal=True).reshape(count, -1)
        x = project(f"{layer}.attn_output", h) + x
        h = norm(f"{layer}.ffn_norm", x)
        h = backend.swiglu(project(f"{layer}.ffn_gate", h), project(f"{layer}.ffn_up", h))
        x = project(f"{layer}.ffn_down", h) + x
    x = norm("output_norm", backend.get_rows(x, backend.input("last", (1,), "i32")))
    logits: backend.Tensor = project("output" if "output.weight" in model else "token_embd", x)
    model.require_all_used()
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
            logits = self.feed(prompt)
            if not np.isfinite(logits).all():
                raise FloatingPointError("the logits are not finite: is the file damaged?")
            prompt = [int(backend.argmax(logits))]
            yield prompt[0]


def show(tokens: Iterator[int], tokenizer: Tokenizer) -> None:
    times = []
    for token in tokens:
        times.append(time.perf_counter())
        if token in tokenizer.ends:
            break
        print(tokenizer.decode(token), end="", flush=True)
    print()
    if len(times) > 1:
        print(f"{(len(times) - 1) / (times[-1] - times[0]):.1f} tokens/s", file=sys.stderr)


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
        tokenizer = Tokenizer(file)
        prompt = tokenizer.encode(options.prompt)
        if not prompt:
            raise ValueError("its vocabulary has no token for this prompt")
        model = Llama(file, len(prompt) + options.tokens, options.threads)
    except ImportError as error:
        sys.exit(f"error: {error}; install it with `pip install '.[examples]'`")
    except (OSError, ValueError, LookupError, backend.BackendError) as error:
        sys.exit(f"error: {options.model}: {error}")

    print(options.prompt, end="", flush=True)
    try:
        show(model.generate(prompt, options.tokens), tokenizer)
    except FloatingPointError as error:
        sys.exit(f"\nerror: {options.model}: {error}")


if __name__ == "__main__":
    main()
