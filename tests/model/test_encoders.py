"""The encoders in examples/, with their real weights, against PyTorch. Their plans are compiled
for SIM0 alone, so a node that it lacks is an error."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest

import backend

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEXT = "The river rose in the night, and by morning the road to the mill was under water. "


def nmse(actual, expected):
    expected = expected.double().numpy()
    assert actual.shape == expected.shape
    return np.square(actual - expected).sum() / np.square(expected).sum()


@pytest.fixture(autouse=True)
def embed(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    with torch.no_grad():
        yield importlib.import_module("embed")


def download(embed, name):
    try:
        return embed.find(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def test_minilm_matches_pytorch_at_any_length(embed):
    folder = download(embed, embed.MODEL)
    ours, theirs = embed.Embedder(folder), transformers.BertModel.from_pretrained(folder)
    for text in "", TEXT, TEXT * 26:
        tokens = ours.tokenizer.encode(text).ids
        expected = theirs(torch.tensor([tokens])).last_hidden_state[0]
        assert nmse(ours.plan.run(tokens=np.array(tokens, np.int32))[0], expected) < 1e-9
        assert nmse(ours.embed(text), torch.nn.functional.normalize(expected.mean(0), dim=0)) < 1e-9
    with pytest.raises(ValueError, match="512 tokens at most"):
        ours.embed(TEXT * 30)


def test_the_closest_sentence_is_printed_first(embed, monkeypatch, capsys):
    texts = ["How do I bake bread?", "The train is late.", "Knead the dough.", TEXT]
    monkeypatch.setattr("sys.argv", ["embed", *texts, f"--model={download(embed, embed.MODEL)}"])
    embed.main()
    assert capsys.readouterr().out.splitlines()[0].endswith("Knead the dough.")


def test_whispers_encoder_matches_pytorch(embed):
    folder = download(embed, "openai/whisper-tiny")
    config = json.loads((folder / "config.json").read_bytes())
    weights = embed.load_file(folder / "model.safetensors")
    graph = importlib.import_module("whisper_encoder").build_graph(config, weights)
    seconds = np.arange(10 * 16000) / 16000
    chirp = np.sin(2000 * seconds**1.5) + np.random.default_rng(0).normal(0, 0.1, len(seconds))
    mel = transformers.WhisperFeatureExtractor()(chirp, sampling_rate=16000, return_tensors="np")
    encoder = transformers.WhisperModel.from_pretrained(folder).encoder
    expected = encoder(torch.from_numpy(mel.input_features)).last_hidden_state[0]
    assert nmse(backend.compile(graph, "SIM0").run(mel=mel.input_features), expected) < 1e-9
