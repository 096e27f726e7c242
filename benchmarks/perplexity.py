"""Perplexity of models on a text, in plain llama.cpp and with SIM0.

    python -m benchmarks.perplexity TEXT MODEL.gguf [...]

As in llama-perplexity, the text is cut into chunks of 512 tokens, whose second halves count.
The change comes with its standard error, since each side's rounding moves each token's loss.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np

import backend
from benchmarks.reporting import markdown
from ggml_sim.llama import Llama

CHUNK = 512


def token_losses(model: Llama, text: str, chunks: int) -> Any:
    tokens = model.tokenize(text)
    starts = range(0, len(tokens) - CHUNK + 1, CHUNK)[:chunks]
    if not starts:
        raise SystemExit(f"the text has {len(tokens)} tokens; it must have at least {CHUNK}")
    losses = []
    for start in starts:
        chunk = tokens[start : start + CHUNK]
        model.truncate(0)
        logits = model.decode(chunk, keep=CHUNK // 2)[:-1]
        logits -= logits.max(axis=1, keepdims=True)
        actual = logits[np.arange(len(logits)), chunk[CHUNK // 2 + 1 :]]
        losses.append(np.log(np.exp(logits).sum(axis=1, dtype=float)) - actual)
    return np.concatenate(losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--chunks", type=int, default=16)
    parser.add_argument("--cache", default="f16", help="the type of the KV cache")
    parser.add_argument("--plugin", type=Path, help="another build than the installed one")
    options = parser.parse_args()
    if options.text.suffix == ".so":  # as 0.1.0 named the plugin
        options.plugin, options.text = options.text, options.models.pop(0)
    backend.load_plugin(options.plugin)
    text = options.text.read_text(encoding="utf-8-sig")

    def measure(path: Path, sim: bool) -> Any:
        with Llama(path, sim, options.threads, cache=options.cache, n_ctx=CHUNK) as model:
            return token_losses(model, text, options.chunks)

    rows = []
    for path in options.models:
        plain, sim = measure(path, False), measure(path, True)
        change, error = np.expm1(np.mean(sim - plain)), np.std(sim - plain) / len(sim) ** 0.5
        perplexities = (f"{np.exp(losses.mean()):.3f}" for losses in (plain, sim))
        rows.append([path.stem, options.cache, *perplexities, f"{change:+.2%} ±{error:.2%}"])
    print(markdown(rows, ["Model", "Cache", "llama.cpp", "SIM0", "Change"]))


if __name__ == "__main__":
    main()
