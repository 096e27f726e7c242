"""Download SmolLM2-135M-Instruct, convert it to GGUF and quantize it with llama.cpp.

    python -m benchmarks.smollm FOLDER [F16 Q8_0 Q4_0 Q4_K_M]

Files that FOLDER already holds are kept.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import ml_dtypes  # noqa: F401  (safetensors finds bfloat16 in NumPy by name)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

from benchmarks.gguf_files import make_once, save

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def write_vocabulary(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    settings = json.loads((source / "tokenizer_config.json").read_bytes())
    writer.add_chat_template(settings["chat_template"])


def convert(target: Path) -> None:
    source = Path(snapshot_download(REPOSITORY, allow_patterns=FILES))
    config = json.loads((source / "config.json").read_bytes())
    head_size = config["hidden_size"] // config["num_attention_heads"]

    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(REPOSITORY)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_size)
    write_vocabulary(writer, source, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, weight in load_file(source / "model.safetensors").items():
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            # The checkpoint rotates the two halves of a head; llama.cpp rotates neighbours.
            halves = weight.reshape(-1, 2, head_size // 2, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        name = f"{names.get_name(key.removesuffix('.weight'))}.weight"
        writer.add_tensor(name, weight.astype(np.float16 if weight.ndim == 2 else np.float32))
    save(writer)


def quantize(source: Path, target: Path, kind: str) -> None:
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = gguf.LlamaFileType[f"MOSTLY_{kind}"]
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), settings):
        raise SystemExit(f"llama.cpp could not quantize {source} to {kind}")


def model(folder: Path, kind: str) -> Path:
    """The model's file with weights of this kind, made if it is missing."""
    path = folder / f"smollm2-135m-{kind}.gguf"
    if kind == "F16":
        return make_once(path, convert)
    return make_once(path, lambda partial: quantize(model(folder, "F16"), partial, kind))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("kinds", nargs="*", default=["F16", "Q8_0", "Q4_0", "Q4_K_M"])
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        print(model(arguments.folder, kind))


if __name__ == "__main__":
    main()
