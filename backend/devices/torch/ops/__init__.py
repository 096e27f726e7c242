"""Each op in PyTorch's own calls."""

from importlib import import_module

from backend.ops import FAMILIES

for _family in FAMILIES:
    import_module(f"{__name__}.{_family}")
