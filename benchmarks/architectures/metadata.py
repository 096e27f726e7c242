"""The GGUF keys that describe a model of each architecture. llama.cpp ignores those it has no use
for, so most are common to all. Keys lack their `ARCHITECTURE.` prefix."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.synthetic import Design

Keys = dict[str, Any]

# Those that llama.cpp builds with experts. The others get a dense feed-forward network.
WITH_EXPERTS = """
    afmoe arctic bailingmoe bailingmoe2 bailingmoe3 beam clover_moe cohere2moe dbrx deepseek
    deepseek2 deepseek2-ocr deepseek32 deepseek4 deepseek41 dots1 dots3note ernie4_5-moe exaone-moe
    flint glm-dsa glm4moe glm5-next gpt-oss granitehybrid granitemoe grok grovemoe hunyuan-moe hy_v3
    hy_v4 inkling2 inkling2_loop jamba k2-horizon kimi-k3 kimi-k31 kimi-linear kolibri1 laguna
    lfm2moe llada-moe llama4 maion-coder maple mellum metis16 mimo2 minimax-01 minimax-m2 minimax-m3
    mistral-large4 mistral4 muse-spark nemotron_h_moe nomic-bert-moe olmoe phimoe qwen2moe qwen35moe
    qwen3moe qwen3next qwen3vlmoe qwen4exp rnd1 smallthinker step35 xing4_0 zaya1 zonos3
"""
DELTA_NETS = "qwen3next qwen35 qwen35moe qwen4exp clover_moe zonos3 clef vllm-decision2"
LATENT_ATTENTION = """
    deepseek2 deepseek32 glm-dsa dots3note kimi-linear bailingmoe3 kimi-k3 kimi-k31 glm5-next hy_v4
    mistral4 mistral-large4 xing4_0
"""
WINDOWS_BY_LAYER = """
    cohere2moe mimo2 step35 spark2_5 muse-glimmer muse-spark granite_swa dots3note kolibri1 maple
    flint beam ricursive domynedge maion-coder lfm3 gemma4 gemma-embedding2
"""
KIMI_HYBRIDS = "kimi-linear bailingmoe3 kimi-k3 kimi-k31 glm5-next"
RWKV = "rwkv6 rwkv6qwen2 rwkv7 arwkv7"
# These have as many heads of keys as of queries.
UNGROUPED = f"""
    {RWKV} qwen qwen2moe olmoe cogvlm plm minicpm3 deepseek2-ocr modern-bert neo-bert gemma3n
    dots1 t5 t5encoder jina-bert-v2 zaya1
"""

# Why llama.cpp fails on these, which its own messages do not say.
OBSTACLES = {
    **dict.fromkeys(
        ["dflash", "eagle3", "gemma4-assistant"], "it drafts from another model's states"
    ),
    **dict.fromkeys(
        ["clef", "vllm-decision2"], "its loader takes sizes from the tensors of a file"
    ),
}


def _under(prefix: str, **keys: Any) -> Keys:
    return {f"{prefix}.{name}": value for name, value in keys.items()}


def _common(d: Design) -> Keys:
    head = d.width // d.heads
    return {
        "full_attention_interval": min(4, d.layers),
        "leading_dense_block_count": 1,
        "logit_scale": 1.0,
        "use_parallel_residual": True,
        "rope.dimension_sections": [head // 4, head // 8, head // 8, 0],
        "rope.freq_base_swa": 1e4,
        "shortconv.l_cache": 3,
        "attn_res.block_size": 2,
        **_under("activation", situ_beta=4.0, situ_linear_beta=25.0),
        **_under("attention", layer_norm_epsilon=1e-5, relative_buckets_count=8),
        **_under("attention", sliding_window=16, sliding_window_pattern=2),
        **_under("attention", q_lora_rank=64, kv_lora_rank=64),
        # Every key is chosen, since rounding would decide between the last in and the first out.
        **_under("attention.indexer", head_count=4, key_length=head, top_k=d.context),
        **_under("attention.indexer", block_size=4, local_blocks=1, kpool=4),
        **_under("kda", head_dim=head, gate_lower_bound=-5.0),
        **_under("ssm", conv_kernel=4, inner_size=2 * d.width, state_size=head),
        **_under("ssm", time_step_rank=d.heads, group_count=2, norm_epsilon=1e-5),
    }


def _particular(d: Design) -> Iterator[tuple[str, Keys]]:
    """Rows of architectures and their keys. A later row overrides an earlier."""
    head, layers = d.width // d.heads, range(d.layers)
    odd, even = [i % 2 for i in layers], [1 - i % 2 for i in layers]

    yield (
        WITH_EXPERTS,
        {
            "expert_count": d.experts or 8,
            "expert_used_count": d.experts_used or 2,
            "expert_feed_forward_length": d.hidden,
            "expert_shared_feed_forward_length": d.hidden,
            "expert_shared_count": 1,
            "expert_gating_func": 2,  # sigmoid
            "expert_weights_norm": True,
            "expert_weights_scale": 1.5,
            "interleave_moe_layer_step": 2,
        },
    )
    yield UNGROUPED, {"attention.head_count_kv": d.heads}
    yield DELTA_NETS, _under("ssm", inner_size=d.heads * head, group_count=max(d.heads // 2, 1))
    yield (
        LATENT_ATTENTION,
        {
            "rope.dimension_count": 32,
            **_under("attention", head_count_kv=1, key_length=64 + 32, value_length=64),
            **_under("attention", key_length_mla=head + 32, value_length_mla=head),
        },
    )
    # A layer with no heads of keys is recurrent.
    yield KIMI_HYBRIDS, {"attention.head_count_kv": odd}
    yield (
        "plamo2 jamba granitehybrid lfm2 lfm2moe lfm3 metis16",
        {"attention.head_count_kv": [d.kv_heads * i for i in odd]},
    )
    yield (
        "nemotron_h nemotron_h_moe",
        {
            "block_count": 3,
            "attention.head_count_kv": [0, d.kv_heads, 0],
            "feed_forward_length": [0, 0, d.hidden],
        },
    )
    yield WINDOWS_BY_LAYER, {"attention.sliding_window_pattern": even}
    yield "flint domynedge", {"attention.rope_pattern": even}
    yield (
        "gemma4 gemma-embedding2 domynedge",
        {
            "rope.dimension_count_swa": head,
            **_under("attention", key_length_swa=head, value_length_swa=head),
        },
    )
    yield "gemma4 gemma-embedding2", {"embedding_length_per_layer_input": 64}
    yield (
        "gemma4",
        {
            "block_count": 4,
            **_under("attention", sliding_window_pattern=[1, 0, 1, 0], shared_kv_layers=2),
        },
    )
    yield "gemma3n", {"block_count": 22, "embedding_length": 64, "feed_forward_length": 64}
    yield "gemma3n", _under("attention", head_count=1, head_count_kv=1)
    yield "llama4", {"block_count": 4}
    yield "dbrx olmo mpt", {"attention.clamp_kqv": 2.0}
    yield "mpt", {"attention.max_alibi_bias": 8.0}
    yield "apertus", _under("xielu", alpha_n=0.8, alpha_p=0.8, beta=0.5, eps=-1e-6)
    yield "grovemoe", {"expert_group_scale": 0.5, "experts_per_group": 2}
    yield "mellum", {"expert_gating_func": 1}  # softmax
    yield "minimax-01", {"residual_scale": 1.5}
    yield "minimax-m3", {"rope.dimension_count": 32, "attention.indexer.head_count": d.kv_heads}
    yield "minicpm3 plm", {"rope.dimension_count": 32}
    yield "plamo2", {"ssm.group_count": 0}
    yield "nomic-bert-moe", {"moe_every_n_layers": 2}
    yield "sensenova_u1", {"rope.freq_base_spatial": 1e4}
    yield "beam deepseek2", {"expert_group_count": 4, "expert_group_used_count": 2}
    yield "k2-horizon", _under("attention", value_expert_count=2, value_expert_used_count=2)
    yield "maion-coder metis16 muse-spark zonos3", {"moe_latent_size": d.width // 2}
    yield "muse-spark", {"post_norm_epsilon": 1e-5, "final_logit_softcapping": 30.0}
    yield "zaya1", {"router_hidden_size": 64, "ssm.conv_kernel": 2, "expert_used_count": 1}
    yield (
        "hrm_text",
        {"block_count": 6, **_under("hrm", layers_per_stack=1, h_cycles=2, l_cycles=2)},
    )
    yield "chameleon", {"vocab_size": 8448}  # the range of its image tokens is fixed
    yield "qwen3tts", {"vocab_size": 3072}
    yield "bailingmoe3", {"rope.dimension_sections": [4, 6, 6, 0]}
    yield "deepseek32", {"rope.scaling.yarn_log_multiplier": 0.1}
    yield "glm5-next", {"rope.dimension_count": 0, "attention.key_length": 64}
    yield "hy_v4", {"attention.indexer.types": even, "hyper_connection.magnitude": 2.0}
    yield (
        "dots3note",
        {
            "rope.dimension_count_swa": 32,
            "attention.indexer.types": odd,
            **_under("attention", kv_lora_rank_swa=64, key_length_swa=64 + 32, value_length_swa=64),
            **_under("attention", key_length_mla_swa=head + 32, value_length_mla_swa=head),
        },
    )
    yield (
        "mistral-large4",
        {
            "block_count": 4,
            "attention.indexer.types": [1, 0, 1, 1],
            **_under("attention", rope_pattern=[1, 1, 0, 0], kv_source_map=[0, 1, 2, 2]),
        },
    )
    yield (
        RWKV,
        {
            "wkv.head_size": head,
            "time_mix_extra_dim": 32,
            "time_decay_extra_dim": 32,
            **_under("attention", decay_lora_rank=32, iclr_lora_rank=32, gate_lora_rank=32),
            "attention.value_residual_mix_lora_rank": 32,
        },
    )
    yield "rwkv6qwen2 arwkv7", {"token_shift_count": 1}
    yield "zonos3", {"ssm.group_count": d.heads}
    yield "deepseek4", {"attention.indexer.key_length": 2 * head}
    yield (
        "graniteswitch",
        _under(
            "adapters", count=2, lora_rank=8, token_ids_activate=[3, 4], token_ids_substitute=[5, 6]
        ),
    )
    yield "rwkv6 rwkv7", {"token_shift_count": 2}
    yield (
        "deepseek4 deepseek41 glm5-next hy_v4 metis16 qwen4exp xing4_0",
        _under("hyper_connection", count=4, sinkhorn_iterations=4, epsilon=1e-6, low_rank=8),
    )
    yield (
        "deepseek4 deepseek41 hy_v4 maple bailingmoe3",
        {
            "swiglu_clamp_exp": 2.0,
            "swiglu_clamp_shexp": 2.0,
        },
    )
    yield (
        "deepseek4 deepseek41",
        {
            "block_count": 4,
            "expert_gating_func": 4,  # the square root of softplus
            "hash_layer_count": 0,
            "rope.dimension_count": 32,
            **_under("attention", head_count_kv=1, output_group_count=2, output_lora_rank=32),
            **_under("attention", compress_ratios=[0, 0, 4, 128], compress_rope_freq_base=1e5),
        },
    )
    yield (
        "qwen4exp deepseek41",
        {
            "embedding_length_per_layer_input": d.width // 4,
            **_under(
                "ple", layers=[0], ngram_size=3, heads_per_ngram=2, conv_kernel=4, eos_token_id=0
            ),
            "ple.layer_multipliers": np.array([3, 5, 7], np.uint64),
            "ple.head_offsets": np.arange(4, dtype=np.uint64) * 101,
            "ple.head_vocab_sizes": np.full(4, 101, np.uint64),
        },
    )
    yield "qwen4exp glm5-next", {"attention.compress_ratios": [4] * d.layers}
    yield (
        "deepseek41",
        {
            "block_count": 6,
            **_under("attention", compress_ratios=[0, 0, 2, 2, 1, 1], kv_source_layers=[2, 4]),
            **_under(
                "attention.indexer", source_layers=[2, 4, 5], candidate_source_layer=np.int32(4)
            ),
            **_under("attention.indexer", candidate_top_k_blocks=d.context, candidate_block_size=4),
            **_under(
                "engram", pad_token_id=2, token_map=np.arange(d.vocabulary, dtype=np.int32) % 50
            ),
        },
    )
    yield (
        "metis16",
        {
            "block_count": 4,
            **_under("attention", head_count_kv=[d.kv_heads, 0] * 2, pass_lora_rank=8),
            **_under("metis", pass_count=2, memory_length=64, route_length=32),
            "metis.continuation_logit_limit": 4.0,
        },
    )
    yield (
        "limite",
        {
            "block_count": 4,
            "final_logit_sigmoid_capping": [20.0, 5.0, 8.0],
            **_under("attention", scale=0.1, xsa_epsilon=1e-4),
            **_under("mudd", feed_forward_length=8, tap_count=2),
            "mudd.tap_indices": np.array([-1, -1, -1, -1, 0, 2, 1, 3], np.int32),
        },
    )
    yield (
        "inkling2 inkling2_loop",
        {
            "block_count": 3,
            "vocab_size_unpadded": d.vocabulary,
            "attn_res.block_size": 1,
            "shortconv.l_cache": 4,
            **_under("attention", relative_length=4, relative_extent=16, relative_clip=1.0),
            **_under("attention", qk_clip=4.0, log_scale_floor=4, log_scale_alpha=0.1),
            "attention.sliding_window_pattern": [True, False, True],
        },
    )
    yield "inkling2_loop", _under("loop", start=1, end=2, count=2, gate_rank=8)
    yield (
        "wavtokenizer-dec",
        {
            "features_length": d.width,
            **_under("attention", group_norm_epsilon=1e-5, group_norm_groups=8, causal=False),
            **_under("posnet", embedding_length=d.width, block_count=6),
            **_under("convnext", embedding_length=d.width, block_count=2),
            "block_count": 6,
        },
    )


def keys_of(architecture: str, design: Design) -> Keys:
    keys = {"expert_count": 0, "expert_used_count": 0} | _common(design)
    for names, more in _particular(design):
        if architecture in names.split():
            keys |= more
    return keys
