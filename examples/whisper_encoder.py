"""Whisper's audio encoder as a graph, from the weights and settings of openai/whisper-tiny."""

from typing import Any

import backend


def build_graph(config: dict[str, Any], weights: dict[str, Any]) -> backend.Tensor:
    """From `mel`, the log spectrogram of 30 seconds, to a hidden state for each 20 ms."""
    length, heads = config["max_source_positions"], config["encoder_attention_heads"]

    def weight(name: str) -> Any:
        return weights[f"model.encoder.{name}.weight"]

    def bias(name: str) -> Any:
        return weights.get(f"model.encoder.{name}.bias")

    def norm(name: str, x: Any) -> Any:
        return backend.norm(x) * weight(name) + bias(name)

    def linear(name: str, x: Any) -> Any:
        y = backend.mul_mat(backend.pack(weight(name)), x)
        return y if bias(name) is None else y + bias(name)

    x = backend.input("mel", (1, config["num_mel_bins"], 2 * length), "f32")
    for name, stride in ("conv1", 1), ("conv2", 2):
        x = backend.gelu_erf(backend.conv_1d(x, weight(name), bias(name), stride, padding=1))
    x = x[0].swapaxes(0, 1) + weight("embed_positions")
    for layer in (f"layers.{i}" for i in range(config["encoder_layers"])):
        h = norm(f"{layer}.self_attn_layer_norm", x)
        q, k, v = (
            linear(f"{layer}.self_attn.{name}_proj", h).reshape(length, heads, -1).swapaxes(0, 1)
            for name in "qkv"
        )
        h = backend.flash_attn_ext(q, k, v).reshape(length, -1)
        x = linear(f"{layer}.self_attn.out_proj", h) + x
        h = backend.gelu_erf(linear(f"{layer}.fc1", norm(f"{layer}.final_layer_norm", x)))
        x = linear(f"{layer}.fc2", h) + x
    states: backend.Tensor = norm("layer_norm", x)
    return states
