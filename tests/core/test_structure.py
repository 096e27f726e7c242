"""What keeps the source easy to follow: imports that run one way, and documented ops."""

import ast
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

import backend

ROOT = Path(__file__).parents[2]


def imports(package):
    """For each module, those of the package that it imports, also inside functions."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / package).rglob("*.py")
    }
    found = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found[name] |= {each.name for each in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{name} has a relative import"
                inner = (f"{node.module}.{each.name}" for each in node.names)
                found[name] |= {each if each in paths else node.module for each in inner}
    return {name: used & paths.keys() for name, used in found.items()}


def test_testops_has_no_import_cycle():
    graph = imports("testops")
    assert "testops.spec.record" in graph["testops.cases.rowwise"]
    TopologicalSorter(graph).prepare()  # raises a CycleError that lists the modules


def test_every_op_explains_its_arguments_and_result_or_names_one_that_does():
    functions = {
        name: function
        for family in (ROOT / "backend/ops").glob("*/__init__.py")
        for module in [getattr(backend.ops, family.parent.name)]
        for name in module.__all__
        if inspect.isfunction(function := getattr(module, name))
    }

    def explained(name, seen=()):
        text = inspect.getdoc(functions[name])
        heads = " ".join(re.findall(r"^\S[^:\n]*", text.partition("Parameters\n")[2], re.M))
        missing = inspect.signature(functions[name]).parameters.keys() - re.findall(r"\w+", heads)
        others = (functions.keys() & re.findall(r"`(\w+)`", text)) - {name, *seen}
        if heads and missing:
            return False
        return "Returns\n" in text or any(explained(other, (*seen, name)) for other in others)

    assert len(functions) > 100
    assert [name for name in functions if not explained(name)] == []
