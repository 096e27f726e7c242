import pytest

import backend
from backend import registry

SOURCE = """
from dataclasses import dataclass

@dataclass
class Plain:
    name: str = "PLAIN"
    def supports_op(self, node): return False
    def compute(self, node, inputs, outputs): raise NotImplementedError
"""


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "plain_backend.py"
    path.write_text(SOURCE)
    return path


def test_from_a_file_and_then_from_code(source):
    instance = backend.get(f"{source}:Plain", threads=3, profile=None)
    backend.register(type(instance))
    backend.register(instance, "SAME")
    assert backend.available()[:4] == ["SIM0", "CPU", "PLAIN", "SAME"]
    assert backend.get("PLAIN", name="RENAMED").name == "RENAMED"
    assert backend.get("SAME") is instance


def test_from_an_entry_point(source, monkeypatch):
    metadata = source.parent / "plain-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plain\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[ggml_sim.backends]\nPLAIN = plain_backend:Plain\n")
    monkeypatch.syspath_prepend(source.parent)
    assert "PLAIN" in backend.available()
    assert backend.get("PLAIN").name == "PLAIN"


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("sim", {}, "did you mean SIM0"),
        ("nowhere.py:Plain", {}, "no file nowhere.py"),
        ("{source}:Plane", {}, "did you mean Plain"),
        ("{source}", {}, "name its class"),
        ("CPU", {"profile": "ascend910b"}, "has no option profile"),
        ("SIM0", {"threads": 0}, "threads is 0"),
        ("SIM0", {"cores": 4}, "need a profile"),
    ],
)
def test_a_bad_name_or_option(name, options, words, source):
    with pytest.raises(backend.InvalidValue, match=words):
        backend.get(name.format(source=source), **options)


def test_a_broken_or_incomplete_backend(source):
    source.write_text("import no_such_module")
    with pytest.raises(backend.Unavailable, match="No module named 'no_such_module'"):
        backend.get(f"{source}:Plain")
    backend.register(type("Half", (), {"name": "HALF"}))
    with pytest.raises(TypeError, match="lacks supports_op and compute"):
        backend.get("HALF")
    with pytest.raises(ValueError, match="built-in"):
        backend.register(object, "CPU")
