"""These tests need llama-cpp-python, and GGML_BACKEND_PATH naming a plugin built for it."""

import os

import pytest

import backend


@pytest.fixture(scope="session", autouse=True)
def plugin():
    path = os.environ.get("GGML_BACKEND_PATH")
    if not path:
        pytest.skip("needs GGML_BACKEND_PATH=libggml-sim.so")
    backend.load_plugin(path)
    return path
