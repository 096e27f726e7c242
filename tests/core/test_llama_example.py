"""examples/llama.py on a small random model, against a float64 forward pass written here."""

import importlib
from pathlib import Path

import gguf
import numpy as np
import pytest

WIDTH, HEADS, KV_HEADS, HIDDEN, LAYERS = 128, 4, 2, 192, 2
PIECES = ["a", "b", "1", "Ġ", "ab", "Ġab", "Ċ", "11", "<|im_start|>"]


@pytest.fixture
def llama(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module("llama")


def write_model(path, kind=gguf.GGMLQuantizationType.F16, settings=None, tensors=None, **options):
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(1e4)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(PIECES)
    writer.add_token_types([1] * (len(PIECES) - 1) + [gguf.TokenType.CONTROL])
    for key, value in (settings or {}).items():
        writer.kv_data[0][key] = gguf.GGUFValue(value, gguf.GGUFValueType.get_type(value))
    writer.add_token_merges(["a b", "Ġ ab", "1 1"])
    shared = WIDTH // HEADS * KV_HEADS
    layer = {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "ffn_down": (WIDTH, HIDDEN)}
    layer |= dict.fromkeys(["attn_q", "attn_output"], (WIDTH, WIDTH))
    layer |= dict.fromkeys(["attn_k", "attn_v"], (shared, WIDTH))
    layer |= dict.fromkeys(["ffn_gate", "ffn_up"], (HIDDEN, WIDTH))
    shapes = {f"blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    shapes |= {"token_embd": (len(PIECES), WIDTH), "output_norm": (WIDTH,)}
    for name, values in (tensors or {}).items():
        writer.add_tensor(name, np.asarray(values, np.float32))
    for name, shape in shapes.items():
        values = (rng.normal(size=shape) / shape[-1] ** 0.5).astype(np.float32)
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", 1 + values)
        else:
            writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return gguf.GGUFReader(min(path.parent.glob("*.gguf")))


def reference_logits(file, tokens, stretch=1, q_bias=0):
    def setting(name):
        return file.fields[f"llama.{name}"].contents()

    def weight(name):
        tensor = next(each for each in file.tensors if each.name == f"{name}.weight")
        return gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float64)

    def norm(name, x):
        eps = setting("attention.layer_norm_rms_epsilon")
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * weight(name)

    def rotate(x):
        pairs = x.view(np.complex128)
        speeds = setting("rope.freq_base") ** -np.linspace(0, 1, pairs.shape[-1], endpoint=False)
        return (pairs * np.exp(1j * np.arange(len(x))[:, None, None] / stretch * speeds)).view(
            np.float64
        )

    x = weight("token_embd")[tokens]
    heads = setting("attention.head_count")
    width = x.shape[1] // heads
    for layer in (f"blk.{i}" for i in range(setting("block_count"))):
        h = norm(f"{layer}.attn_norm", x)
        q, k, v = ((h @ weight(f"{layer}.attn_{n}").T).reshape(len(x), -1, width) for n in "qkv")
        q = q + np.reshape(q_bias, (-1, width) if np.ndim(q_bias) else ())
        k, v = (each.repeat(heads // k.shape[1], axis=1) for each in (rotate(k), v))
        scores = np.tril(np.exp(np.einsum("ihd,jhd->hij", rotate(q), k) / width**0.5))
        h = np.einsum("hij,jhd->ihd", scores / scores.sum(-1, keepdims=True), v)
        x = x + h.reshape(len(x), -1) @ weight(f"{layer}.attn_output").T
        h = norm(f"{layer}.ffn_norm", x)
        gate, up = (h @ weight(f"{layer}.ffn_{n}").T for n in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weight(f"{layer}.ffn_down").T
    return norm("output_norm", x) @ weight("token_embd").T


@pytest.mark.parametrize(("kind", "bound"), [("F16", 1e-5), ("Q4_0", 2e-3)])
def test_logits_match_a_float_reference(llama, tmp_path, monkeypatch, kind, bound):
    monkeypatch.setattr(llama, "BATCH", 8)
    file = write_model(tmp_path / "model.gguf", gguf.GGMLQuantizationType[kind])
    tokens = np.random.default_rng(1).integers(len(PIECES), size=30).tolist()
    model = llama.Llama(file, len(tokens))
    assert {each.backend.name for each in model.plan.placements} == {"SIM0"}
    logits = [model.feed(tokens[:19]), *(model.feed([token]) for token in tokens[19:])]
    expected = reference_logits(file, tokens)[18:]
    assert np.square(logits - expected).sum() < bound * np.square(expected).sum()


def test_the_script_prints_the_likeliest_tokens(llama, tmp_path, monkeypatch, capsys):
    path = tmp_path / "model.gguf"
    file = write_model(path, gguf.GGMLQuantizationType.F16)
    tokenizer = llama.Tokenizer(file)
    tokens = tokenizer.encode("ba ab11\n")
    assert [PIECES[token] for token in tokens] == ["b", "a", "Ġab", "1", "1", "Ċ"]
    for _ in range(3):
        tokens.append(reference_logits(file, tokens)[-1].argmax())
    monkeypatch.setattr("sys.argv", ["llama.py", str(path), "ba ab11\n", "--tokens", "3"])
    llama.main()
    text = "".join(PIECES[token] for token in tokens).replace("<|im_start|>", "")
    assert capsys.readouterr().out == text.replace("Ġ", " ").replace("Ċ", "\n") + "\n"


@pytest.mark.parametrize(
    ("pre", "pieces"), [("smollm", ["1", "1"]), ("qwen2", ["1", "1"]), ("gpt-2", ["11"])]
)
def test_special_tokens_and_the_files_own_way_to_split(llama, tmp_path, pre, pieces):
    file = write_model(tmp_path / "model.gguf", settings={"tokenizer.ggml.pre": pre})
    tokens = llama.Tokenizer(file).encode("<|im_start|>11")
    assert [PIECES[token] for token in tokens] == ["<|im_start|>", *pieces]


BIAS = np.linspace(-2, 2, WIDTH)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"tensors": {f"blk.{i}.attn_q.bias": BIAS for i in range(LAYERS)}}, {"q_bias": BIAS}),
        ({"settings": {"llama.rope.scale_linear": 4.0}}, {"stretch": 4}),
        ({"settings": {"llama.rope.scaling.factor": 2.0}}, {"stretch": 2}),
        ({"split_max_tensors": 7}, {}),
    ],
    ids=["biases", "old scale", "scale", "shards"],
)
def test_what_a_file_adds_is_honoured(llama, tmp_path, written, meant):
    (tmp_path / "plain").mkdir()
    tokens = [0, 5, 2, 7, 1, 4]
    expected = reference_logits(write_model(tmp_path / "plain/model.gguf"), tokens, **meant)[-1]
    logits = llama.Llama(write_model(tmp_path / "model.gguf", **written), 6).feed(tokens)
    assert np.square(logits - expected).sum() < 1e-5 * np.square(expected).sum()


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ({"endianess": gguf.GGUFEndian.BIG}, "big-endian"),
        ({"settings": {"tokenizer.ggml.pre": "tekken"}}, "pre-tokenizer tekken"),
        ({"settings": {"llama.rope.scaling.type": "yarn"}}, "RoPE scaling is yarn"),
        ({"settings": {"llama.expert_count": 8}}, "mixture of experts"),
        ({"settings": {"llama.attention.scale": 0.5}}, "llama.attention.scale"),
        ({"tensors": {"blk.0.attn_q_norm.weight": BIAS}}, "blk.0.attn_q_norm.weight"),
        ({"tensors": {"blk.0.attn_q.bias": BIAS * np.nan}}, "not finite"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(llama, tmp_path, monkeypatch, written, cause):
    write_model(tmp_path / "model.gguf", **written)
    monkeypatch.setattr("sys.argv", ["llama.py", str(tmp_path / "model.gguf"), "ab"])
    with pytest.raises(SystemExit, match=cause):
        llama.main()
