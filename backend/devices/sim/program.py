"""A run of nodes as one C call."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

from backend.allocation import Allocator
from backend.buffer import Buffer
from backend.device import Frame, Refusal, Run
from backend.devices.sim.extension import failure, ffi, lib, replays, text
from backend.devices.sim.lowering import Profile, lower
from backend.errors import Unsupported
from backend.executor import Schedule
from backend.extents import Extent, Size

_run_program = lib.sim_run_program


def _last_reader(run: Run, position: int, rewritten: set[Buffer]) -> int:
    """The C node's `transient`."""
    node = run.nodes[position]
    if node.extra_outputs or node.buffer in rewritten or not run.private(node):
        return 0
    return run.lives[node.buffer][1] - run.start - position


class _Copy:
    """The C side of a program. A call patches it, so each thread in it needs its own."""

    __slots__ = ("alive", "formulas", "program", "scratch_size", "shifts")

    def __init__(self, run: Run, threads: int, profile: Profile | None) -> None:
        self.program = program = ffi.new("sim_program *")
        self.alive: list[Any] = []  # what the C structs point to
        self.shifts: list[tuple[Any, int, int, Size]] = []
        self.formulas = [(i, node) for i, node in enumerate(run.nodes) if node.formulas]
        nodes, addresses, extents = [], [], []
        rewritten = {target.buffer for node in run.nodes for target in node.targets}
        for position, node in enumerate(run.nodes):
            lowered = lower(node, profile)
            if isinstance(lowered, Refusal):
                raise Unsupported(f"SIM0 does not take {node}: {lowered}")
            lowered.node.transient = _last_reader(run, position, rewritten)
            nodes.append(lowered.node)
            self.alive.append(lowered.operands)
            for described, tensor in lowered.operands:
                buffer = tensor.buffer
                if buffer.array is None:
                    slot, offset = run.memory.places[buffer]
                    pointer = ffi.addressof(described, "data")
                    addresses.append((pointer, slot, offset + tensor.offset))
                else:
                    described.data = ffi.cast("void *", buffer.address + tensor.offset)
                if tensor.shift is not None:
                    patch = len(addresses) - 1 if buffer.array is None else -1
                    start = buffer.address + tensor.offset if patch < 0 else addresses[patch][2]
                    self.shifts.append((described, patch, start, tensor.shift))
                if run.memory.extents:
                    extents += [
                        (described.ne + axis, run.memory.extents[size])
                        for axis, size in enumerate(reversed(tensor.shape))
                        if isinstance(size, Extent)
                    ]

        program.nodes = listed = ffi.new("sim_node[]", [node[0] for node in nodes])
        options = program.options
        options.threads, options.interrupted = threads, lib.poll_signals
        if run.memory.scratch:
            options.scratch_size = lib.sim_scratch_size(listed, len(nodes), threads)
            addresses.append((ffi.addressof(options, "scratch"), *run.memory.scratch))
        self.scratch_size: int = options.scratch_size
        program.addresses = address_patches = ffi.new("sim_address_patch[]", addresses)
        program.extents = extent_patches = ffi.new("sim_extent_patch[]", extents)
        program.node_count, program.address_count = len(nodes), len(addresses)
        program.extent_count = len(extents)
        self.alive += (listed, address_patches, extent_patches)

    def follow(self, run: Run, frame: Frame) -> None:
        """Sets the offsets and parameters that depend on this call's extents."""
        program, sizes = self.program, run.memory.sizes(frame)
        program.needs.threads = 0
        for described, patch, start, shift in self.shifts:
            if patch < 0:
                described.data = ffi.cast("void *", start + shift.value(sizes))
            else:
                program.addresses[patch].offset = start + shift.value(sizes)
        for position, node in self.formulas:
            params = run.memory.params(frame, node)
            for name in node.formulas:
                lib.sim_set_param(
                    program.nodes + position, name.encode(), [params[name]], 1, ffi.NULL
                )

    def fail(self, run: Run, status: int) -> NoReturn:
        error = self.program.error
        raise failure(status, f"{run.nodes[error.node].op}: {text(error.message)}")


class Replay(NamedTuple):
    """All that csrc/python/replay.c needs to make an eager call again."""

    program: int  # the address of a sim_program that nothing else runs
    allocators: tuple[Allocator, ...]
    finders: tuple[Callable[[Frame], Any], ...]
    fail: Callable[[int], NoReturn]  # which also keeps the program alive
    named: object  # keeps alive the objects whose addresses are in the call's key


class Program:
    __slots__ = ("_idle", "_recipe", "scratch_size")

    def __init__(self, run: Run, threads: int, profile: Profile | None) -> None:
        self._recipe = (run, threads, profile)
        self._idle = [_Copy(*self._recipe)]
        self.scratch_size = self._idle[0].scratch_size

    def _take(self) -> _Copy:
        try:
            return self._idle.pop()
        except IndexError:
            return _Copy(*self._recipe)

    def __call__(self, frame: Frame) -> None:
        copy = self._take()
        try:
            if copy.shifts or copy.formulas:
                copy.follow(self._recipe[0], frame)
            if status := _run_program(copy.program, id(frame)):
                copy.fail(self._recipe[0], status)
        finally:
            self._idle.append(copy)

    def keep_for_replay(
        self, kept: dict[bytes, Any], call: tuple[Any, ...], named: object, schedule: Schedule
    ) -> Callable[..., Any]:
        """Lets C repeat an eager call whose schedule is this program alone. Returns what does so.

        That takes the entries of `call` and then `kept`, and gives None unless the call is there.
        """
        if (key := replays.key(*call)) is not None:
            copy = self._take()
            kept[key] = Replay(
                int(ffi.cast("uintptr_t", copy.program)),
                tuple(schedule.allocators),
                tuple(schedule.finders),
                partial(copy.fail, self._recipe[0]),
                named,
            )
        replay: Callable[..., Any] = replays.replay
        return replay
