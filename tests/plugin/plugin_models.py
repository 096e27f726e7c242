"""Small models with random weights, of the kinds that llama.cpp's programs are tried on."""

import gguf
import numpy as np

from benchmarks import synthetic
from benchmarks.gguf_files import save

SMALL = synthetic.Design(4, 256, 512, 4, 2, 512, kind="Q8_0", exceptions={}, embedding_kind="Q8_0")
WIDTH, HIDDEN, HEAD = SMALL.width, SMALL.hidden, SMALL.width // SMALL.heads


def _finish(writer, shapes):
    """Norms' weights are ones, and other vectors and narrow matrices are f32."""
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = rng.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)
        if name.endswith("norm.weight"):
            values[...] = 1
        elif name.endswith("ssm_a"):
            values = -abs(values)
        elif len(shape) > 1 and min(shape) > 4 and "position" not in name:
            values = values.astype(np.float16)
        writer.add_tensor(name, values)
    save(writer)


def _in_layers(layers, shapes):
    return {f"blk.{layer}.{name}": shape for layer in layers for name, shape in shapes.items()}


def write_adapter(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 8)
    shapes = {}
    for name, rows in ("attn_q", WIDTH), ("ffn_up", HIDDEN):
        shapes |= {f"{name}.weight.lora_a": (8, WIDTH), f"{name}.weight.lora_b": (rows, 8)}
    _finish(writer, _in_layers(range(SMALL.layers), shapes))


def write_bert(path):
    writer = synthetic.start(SMALL, path, "bert")
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(2)
    kv = SMALL.kv_heads * HEAD
    matrices = {"attn_q": (WIDTH, WIDTH), "attn_k": (kv, WIDTH), "attn_v": (kv, WIDTH)}
    matrices |= {"attn_output": (WIDTH, WIDTH), "ffn_up": (HIDDEN, WIDTH)}
    matrices |= {"ffn_down": (WIDTH, HIDDEN)}
    matrices |= dict.fromkeys(["attn_output_norm", "layer_output_norm"], (WIDTH,))
    layer = {f"{name}.weight": shape for name, shape in matrices.items()}
    layer |= {f"{name}.bias": shape[:1] for name, shape in matrices.items()}
    rows = {"token_embd": SMALL.vocabulary, "token_types": 2, "position_embd": SMALL.context}
    shapes = {f"{name}.weight": (count, WIDTH) for name, count in rows.items()}
    shapes |= dict.fromkeys(["token_embd_norm.weight", "token_embd_norm.bias"], (WIDTH,))
    _finish(writer, shapes | _in_layers(range(SMALL.layers), layer))


def write_qwen35(path):
    """Three layers of gated delta net, and one of attention."""
    writer = synthetic.start(SMALL, path, "qwen35")
    keys, values = 2, 4  # heads
    writer.add_rope_dimension_count(32)
    writer.add_rope_dimension_sections([6, 5, 5, 0])
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_inner_size(values * HEAD)
    writer.add_ssm_state_size(HEAD)
    writer.add_ssm_time_step_rank(values)
    writer.add_ssm_group_count(keys)
    mixed, kv = (2 * keys + values) * HEAD, SMALL.kv_heads * HEAD
    every = dict.fromkeys(["attn_norm", "post_attention_norm"], (WIDTH,))
    every |= dict.fromkeys(["ffn_gate", "ffn_up"], (HIDDEN, WIDTH)) | {"ffn_down": (WIDTH, HIDDEN)}
    delta = {"attn_qkv": (mixed, WIDTH), "ssm_conv1d": (mixed, 4), "ssm_norm": (HEAD,)}
    delta |= dict.fromkeys(["attn_gate", "ssm_out"], (WIDTH, WIDTH))
    delta |= dict.fromkeys(["ssm_beta", "ssm_alpha"], (values, WIDTH))
    attention = {"attn_q": (2 * WIDTH, WIDTH), "attn_output": (WIDTH, WIDTH)}
    attention |= dict.fromkeys(["attn_k", "attn_v"], (kv, WIDTH))
    attention |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (HEAD,))
    weights = {"token_embd": (SMALL.vocabulary, WIDTH), "output_norm": (WIDTH,)}
    weights |= _in_layers(range(3), every | delta) | _in_layers([3], every | attention)
    shapes = {f"{name}.weight": shape for name, shape in weights.items()}
    _finish(writer, shapes | _in_layers(range(3), {"ssm_dt.bias": (values,), "ssm_a": (values,)}))
