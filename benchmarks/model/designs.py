"""Stand-ins for current models: random weights at their real widths, cut to a few layers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from benchmarks.architectures import files
from benchmarks.architectures.metadata import Keys
from benchmarks.gguf_files import make_once
from benchmarks.synthetic import Design
from testops.errors import UsageError

_design = partial(Design, vocabulary=16384)

# Optional tensors that the real models lack, or that not every peer reads.
_UNUSED = rf"{files.OMITTED}|[kv]_scale|^cls|^dense_2|gate_up_exps|ffn_(gate|up|down)\.bias"
_BIASES = r"attn_\w+\.bias"
_TIED = rf"{_BIASES}|^output\.weight"
# As in Q4_K_M, where these are finer in every other layer.
_Q4_K_M = {r"[13579]\.(attn_v|attn_qkv|ffn_down\w*)\.": "Q6_K", r"shortconv\.\w+_proj": "Q4_K"}
_WIDTH_STEP = 256  # a block of the K-quants
_WIDEST = 16384


@dataclass(frozen=True)
class StandIn:
    architecture: str
    design: Design
    keys: Keys
    omit: str = _BIASES
    kinds: Mapping[str, str] = field(default_factory=_Q4_K_M.copy)

    def write(self, path: Path) -> None:
        omit = f"{_UNUSED}|{self.omit}" if self.omit else _UNUSED
        files.write(self.architecture, path, self.design, self.keys, omit, self.kinds)

    def at_width(self, width: int) -> Self:
        """Its feed-forward sizes and numbers of heads grow in proportion. Heads keep their size."""
        design, keys = self.design, dict(self.keys)

        def scaled(size: int, step: int = 1) -> int:
            return max(round(size * width / design.width / step), 1) * step

        # Without a size of their own, the heads must share out the width exactly.
        heads = scaled(design.heads, design.kv_heads if "attention.key_length" in keys else 1)
        kv_heads = math.gcd(heads, design.kv_heads)
        for name, value in self.keys.items():
            if name.endswith("feed_forward_length"):
                keys[name] = scaled(value, _WIDTH_STEP)
            elif name == "attention.head_count_kv":
                keys[name] = [each and kv_heads for each in value]
            elif name.startswith("ssm.") and name != "ssm.state_size" and value > 1:
                keys[name] = scaled(value)
        hidden = scaled(design.hidden, _WIDTH_STEP)
        wider = replace(design, width=width, hidden=hidden, heads=heads, kv_heads=kv_heads)
        return replace(self, design=wider, keys=keys)


def _heads(size: int, rotated: int = 0, suffix: str = "") -> Keys:
    lengths = {f"attention.{part}_length{suffix}": size for part in ("key", "value")}
    return lengths | {f"rope.dimension_count{suffix}": rotated or size}


def _state(inner_size: int, heads: int, groups: int) -> Keys:
    keys = {"ssm.inner_size": inner_size, "ssm.time_step_rank": heads, "ssm.group_count": groups}
    return keys | {"ssm.state_size": 128}


_QWEN3 = StandIn("qwen3", _design(4, 2048, 6144, 16, 8), _heads(128), _TIED)
_QWEN35_HEADS = _heads(256, 64) | {"rope.dimension_sections": [11, 11, 10, 0]}
_PLAIN_ROUTER = {"expert_gating_func": 1, "expert_weights_scale": 1.0}

STAND_INS = {
    "qwen3": _QWEN3,
    "qwen3vl": replace(
        _QWEN3,
        architecture="qwen3vl",
        keys=_QWEN3.keys | {"rope.dimension_sections": [24, 20, 20, 0], "n_deepstack_layers": 3},
    ),
    "qwen3-iq": replace(
        _QWEN3,
        kinds={
            r"attn_[qk]\.": "IQ2_XS",
            r"attn_v\.": "IQ3_S",
            r"attn_output\.": "IQ2_S",
            r"ffn_gate\.": "IQ1_S",
            r"ffn_up\.": "IQ2_XXS",
            r"ffn_down\.": "IQ3_XXS",
        },
    ),
    "qwen3moe": StandIn(
        "qwen3moe",
        _design(3, 2048, 768, 32, 4, experts=128, experts_used=8),
        _heads(128) | _PLAIN_ROUTER,
    ),
    "qwen35": StandIn(
        "qwen35", _design(8, 1024, 3584, 8, 2), _QWEN35_HEADS | _state(2048, 16, 16), _TIED
    ),
    "qwen35moe": StandIn(
        "qwen35moe",
        _design(4, 2048, 512, 16, 2, experts=64, experts_used=8),
        _QWEN35_HEADS | _state(4096, 32, 16) | _PLAIN_ROUTER,
    ),
    "gemma4": StandIn(
        "gemma4",
        _design(5, 1536, 6144, 8, 1),
        {
            **_heads(512),
            **_heads(256, suffix="_swa"),
            "block_count": 5,
            "embedding_length_per_layer_input": 256,
            "final_logit_softcapping": 30.0,
            "attention.sliding_window": 512,
            "attention.sliding_window_pattern": [True, True, True, True, False],
            "attention.shared_kv_layers": 0,
        },
        _TIED,
    ),
    "gpt-oss": StandIn(
        "gpt-oss",
        _design(3, 2880, 2880, 64, 8, experts=16, experts_used=4, kind="Q8_0"),
        _heads(64) | _PLAIN_ROUTER | {"attention.sliding_window": 128},
        omit="",
        kinds={"_exps": "MXFP4"},
    ),
    "deepseek2": StandIn(
        "deepseek2",
        _design(3, 2048, 10240, 20, 1, experts=32, experts_used=4),
        {
            "expert_feed_forward_length": 1536,
            "expert_group_count": 1,
            "expert_group_used_count": 1,
            "rope.dimension_count": 64,
            "attention.q_lora_rank": 768,
            "attention.kv_lora_rank": 512,
            "attention.key_length": 512 + 64,
            "attention.value_length": 512,
            "attention.key_length_mla": 256,
            "attention.value_length_mla": 256,
        },
    ),
    "lfm2": StandIn(
        "lfm2",
        _design(4, 2048, 8192, 32, 8),
        {"attention.head_count_kv": [0, 0, 8, 0], "attention.sliding_window": 0},
        _TIED,
    ),
    "granitehybrid": StandIn(
        "granitehybrid",
        _design(4, 1536, 512, 12, 4, experts=64, experts_used=6),
        {
            **_state(3072, 48, 1),
            "attention.head_count_kv": [0, 0, 4, 0],
            "expert_shared_feed_forward_length": 1024,
            "rope.scaling.finetuned": False,  # it has no ROPE
        },
        rf"{_TIED}|rope_freqs",
    ),
}


def is_stand_in(name: str) -> bool:
    return name.partition("@")[0] in STAND_INS


def stand_in(name: str) -> StandIn:
    """`name` is one of `STAND_INS`, with `@WIDTH` for another width than the real model's."""
    base, at, width = name.partition("@")
    if not at:
        return STAND_INS[base]
    if width not in map(str, range(_WIDTH_STEP, _WIDEST + 1, _WIDTH_STEP)):
        raise UsageError(f"{name}: a width is a multiple of {_WIDTH_STEP}, up to {_WIDEST}")
    return STAND_INS[base].at_width(int(width))


def make(folder: Path, name: str) -> Path:
    return make_once(folder / f"random-{name}.gguf", stand_in(name).write)
