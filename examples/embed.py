"""Ranks sentences by how close their meaning is to a query's, with MiniLM.

python examples/embed.py "How do I bake bread?" "Knead the dough." "The train is late."
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import backend

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]


def build_graph(config: dict[str, Any], weights: dict[str, Any]) -> list[backend.Tensor]:
    """From any number of `tokens`, to BERT's last hidden states and their mean, of unit length."""
    count = backend.extent("count", config["max_position_embeddings"])
    heads = config["num_attention_heads"]

    def norm(name: str, x: Any) -> Any:
        x = backend.norm(x, config["layer_norm_eps"])
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    def linear(name: str, x: Any) -> Any:
        return backend.mul_mat(backend.pack(weights[f"{name}.weight"]), x) + weights[f"{name}.bias"]

    def table(name: str) -> backend.Tensor:
        return backend.constant(weights[f"embeddings.{name}_embeddings.weight"])

    x = backend.get_rows(table("word"), backend.input("tokens", (count,), "i32"))
    x = norm("embeddings", x + table("token_type")[0] + table("position")[:count])
    for layer in (f"encoder.layer.{i}" for i in range(config["num_hidden_layers"])):
        q, k, v = (
            linear(f"{layer}.attention.self.{name}", x).reshape(count, heads, -1).swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        h = backend.flash_attn_ext(q, k, v).reshape(count, -1)
        x = norm(f"{layer}.attention.output", linear(f"{layer}.attention.output.dense", h) + x)
        h = backend.gelu_erf(linear(f"{layer}.intermediate.dense", x))
        x = norm(f"{layer}.output", linear(f"{layer}.output.dense", h) + x)
    return [x, backend.l2_norm(backend.mean(x, axis=0))]


class Embedder:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu"):
            raise ValueError("it is not a BERT with the exact GELU")
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.longest = config["max_position_embeddings"]
        graph = build_graph(config, load_file(folder / "model.safetensors"))
        self.plan = backend.compile(graph, "SIM0")

    def embed(self, text: str) -> Any:
        tokens = np.array(self.tokenizer.encode(text).ids, np.int32)
        if len(tokens) > self.longest:
            raise ValueError(
                f"it reads {self.longest} tokens at most, and a text has {len(tokens)}"
            )
        return self.plan.run(tokens=tokens)[1]


def find(model: str) -> Path:
    return Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=FILES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on Hugging Face")
    options = parser.parse_args()
    try:
        embedder = Embedder(find(options.model))
        query = embedder.embed(options.query)
        scores = [(embedder.embed(text) @ query, text) for text in options.sentences]
    except (OSError, ValueError, LookupError, backend.BackendError) as error:
        sys.exit(f"error: {options.model}: {error}")
    for score, text in sorted(scores, reverse=True):
        print(f"{score:6.3f}  {text}")


if __name__ == "__main__":
    main()
