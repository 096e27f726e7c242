"""Each op as ggml builds it, and the conditions under which it does so without aborting.

The conditions are those that all releases share. The CPU backend claims any type and layout, so
they also cover what its kernels assert.
"""

from importlib import import_module

from backend.ops import FAMILIES

for _family in FAMILIES:
    import_module(f"{__name__}.{_family}")
