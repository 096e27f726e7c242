"""What each chip's operators refuse, and the hardware that they cut their work for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from backend import views
from backend.device import Refusal
from backend.dtypes import BF16, F32, I32, U16, DType
from backend.errors import InvalidType, InvalidValue, suggest
from backend.extents import Extent
from backend.quantized import Array
from backend.tensor import Tensor
from backend.tiling import cube
from backend.tiling.cube import CubeBuffers
from backend.tiling.scatter_max import PASSES, Tiling

MAX_CORES = 1 << 16
MAX_BUFFER_SIZE = 1 << 40


@dataclass(frozen=True)
class Profile:
    name: str
    argmax_refuses: tuple[DType, ...]
    has_scatter_max: bool = False
    cores: int = 0  # vector cores
    buffer_size: int = 0  # bytes in the unified buffer of each
    cube_buffers: CubeBuffers | None = None  # of a chip that PyPTO runs on

    def refusal(self, node: Tensor) -> Refusal | None:
        first = node.sources[0] if node.sources else None
        if first and node.op == "ARGMAX" and first.dtype in self.argmax_refuses:
            return Refusal(f"{self.name} has no ARGMAX of {first.dtype}")
        if first and node.op == "SCATTER_MAX":
            index_type = node.outputs[1].dtype
            if not self.has_scatter_max:
                return Refusal(f"{self.name} has no SCATTER_MAX")
            if (first.dtype, index_type) != (F32, I32):
                given = f"{first.dtype} with an {index_type} index"
                return Refusal(
                    f"{self.name}'s SCATTER_MAX takes f32 with an i32 index, not {given}"
                )
            if any(isinstance(size, Extent) for size in (*first.shape, *node.shape)):
                return Refusal(f"{self.name} tiles SCATTER_MAX for fixed shapes, not for extents")
        if (
            self.cube_buffers
            and cube.has_tile(node)
            and (rule := cube.objection(node, self.cube_buffers))
        ):
            return Refusal(f"PyPTO refuses this cube tile on {self.name}: {rule}")
        return None

    def scatter_max(self, rows: int, tail: int, slots: int) -> tuple[Tiling, ...]:
        """The tilings of the max pass and the argmax pass, for `rows` rows of `tail` elements."""
        if not self.has_scatter_max:
            raise InvalidValue(f"{self.name} has no SCATTER_MAX")
        given = {"rows": rows, "tail": tail, "slots": slots}
        rows, tail, slots = (_within(name, size, 0, 1 << 48) for name, size in given.items())
        return tuple(
            each.tiling(rows, tail, slots, self.cores, self.buffer_size) for each in PASSES
        )

    def tilings(self, node: Tensor) -> tuple[Tiling, ...]:
        """One for each pass of a node that the chip takes, and none if the chip adds no cuts."""
        if node.op != "SCATTER_MAX":
            return ()
        src = node.sources[0]
        assert src is not None
        return self.scatter_max(src.shape[0], math.prod(src.shape[1:]), node.shape[0])

    def lower(self, node: Tensor) -> Refusal | Mapping[str, Array]:
        """The pieces that SIM0's kernel is to run, by the name of its operand."""
        if (refusal := self.refusal(node)) is not None:
            return refusal
        passes = (each for each in self.tilings(node) if each.src_elem_num)
        return {f"{each.stage.name}_pieces": each.pieces().spans for each in passes}


_ATLAS_CUBE = CubeBuffers(l0a=64 << 10, l0b=64 << 10, l0c=128 << 10, l1=512 << 10)
PROFILES = {
    profile.name: profile
    for profile in (
        Profile("ascend910", (BF16, U16)),
        Profile("ascend310p", (BF16, U16)),
        Profile("ascend310b", (U16,)),
        Profile("ascend910b", (U16,), True, 48, 196_352, _ATLAS_CUBE),
        Profile("ascend910_93", (U16,), True, 48, 196_352, _ATLAS_CUBE),
        Profile("ascend950", (), True, 64, 253_952, _ATLAS_CUBE._replace(l0c=256 << 10)),
    )
}


def _within(name: str, value: Any, low: int, high: int) -> int:
    number = int(views.integer(name, value))
    if not low <= number <= high:
        raise InvalidValue(f"{name} is {number}; it must be {low} to {high}")
    return number


def get_profile(
    name: str | Profile, *, cores: int | None = None, buffer_size: int | None = None
) -> Profile:
    """A profile, with its core count or buffer size replaced where one is given."""
    if not isinstance(name, str | Profile):
        raise InvalidType(f"profile is {name!r}; it must be a name, such as ascend910b")
    profile = name if isinstance(name, Profile) else PROFILES.get(name.strip().lower())
    if profile is None:
        raise InvalidValue(f"unknown profile '{name}'; {suggest(str(name), PROFILES)}")
    if cores is not None:
        profile = replace(profile, cores=_within("cores", cores, 1, MAX_CORES))
    if buffer_size is not None:
        size = _within("buffer_size", buffer_size, 1, MAX_BUFFER_SIZE)
        profile = replace(profile, buffer_size=size)
    return profile
