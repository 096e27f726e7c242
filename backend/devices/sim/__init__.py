"""SIM0: the C kernels. This package is the only importer of the extension."""

from collections.abc import Sequence
from typing import Any

from backend import arrays, leaves, views
from backend.device import FrameMap, Refusal, Run
from backend.devices.sim import extension
from backend.devices.sim.extension import ffi, lib
from backend.devices.sim.lowering import Profile, lower
from backend.devices.sim.program import Program
from backend.errors import InvalidValue
from backend.extents import with_bounds
from backend.tensor import Tensor
lazy from backend.tiling import get_profile


class Sim:
    name = "SIM0"
    prepares_moving_nodes = True  # its programs follow run-time parameters and offsets

    def __init__(
        self,
        threads: int | None = None,
        profile: Any = None,
        cores: int | None = None,
        buffer_size: int | None = None,
    ) -> None:
        """By default there is a thread for each physical performance core that the process may
        use. `cores` and `buffer_size` override those of the NPU `profile`."""
        self.target = extension.target()
        self.threads: int = lib.sim_default_threads()
        if threads is not None:
            self.threads = views.integer("threads", threads)
        if not 1 <= self.threads <= lib.SIM_MAX_THREADS:
            raise InvalidValue(f"threads is {threads}; it must be 1 to {lib.SIM_MAX_THREADS}")
        self.profile: Profile | None = None
        if profile is not None:
            self.profile = get_profile(profile, cores=cores, buffer_size=buffer_size)
        elif (cores, buffer_size) != (None, None):
            raise InvalidValue("cores and buffer_size override a profile's, so they need a profile")

    @property
    def description(self) -> str:
        profile = f", {self.profile.name}" if self.profile else ""
        return f"{self.target}, {self.threads} thread{'s' * (self.threads > 1)}{profile}"

    @with_bounds
    def supports_op(self, node: Tensor) -> bool | Refusal:
        lowered = lower(node, self.profile)
        if isinstance(lowered, Refusal):
            return lowered
        error = ffi.new("sim_error *")
        return not lib.sim_supports(lowered.node, error) or Refusal(extension.text(error.message))

    def prepare(self, run: Run) -> Program:
        return Program(run, self.threads, self.profile)

    def compute(self, node: Tensor, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """For a backend that wraps this one. The executor uses `prepare`."""
        sources = tuple(None if x is None else leaves.leaf("constant", x) for x in inputs)
        first, *extra = (leaves.leaf("state", y) for y in outputs)
        bound = Tensor(node.op, *arrays.layout(outputs[0]), first.buffer, 0, sources, node.params)
        bound.extra_outputs = tuple(extra)
        self.prepare(Run([bound], FrameMap({}, {}, None), 0, {}, set()))([])

    @staticmethod
    def targets() -> list[str]:
        """The instruction sets that this CPU can run, best first."""
        names: list[str] = []
        while name := lib.sim_runnable_target(len(names)):
            names.append(extension.text(name))
        return names
