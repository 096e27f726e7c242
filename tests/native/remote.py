"""SIM0 in another process: the program that SIM_SERVER names, built from server.c.

CC=... CFLAGS=... python -m tests.native.remote SERVER [TARGET...]
SIM_SERVER=SERVER python -m testops test -b tests/native/remote.py:Remote
"""

import os
import shlex
import struct
import subprocess
import sys
from pathlib import Path

from numpy.lib.array_utils import byte_bounds

import backend
from backend import arrays, leaves, views
from backend.devices.sim import Sim
from backend.devices.sim.extension import ffi, text
from backend.devices.sim.lowering import describe, lower
from backend.packed import Packed

MAX_SPAN = 1 << 28


class Remote:
    name = "SIM0"

    def __init__(self, threads=2):
        self._command = [*shlex.split(os.environ["SIM_SERVER"]), str(threads)]
        self._server = None

    def supports_op(self, node):
        operands = filter(None, (*node.sources, *node.outputs))
        if any(high - low > MAX_SPAN for low, high in map(views.span, operands)):
            return backend.Refusal("too large to send")
        return Sim().supports_op(node)

    def compute(self, node, inputs, outputs):
        if not self._server or self._server.poll() is not None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._server = subprocess.Popen(self._command, **pipes)
        send, replies = self._server.stdin.write, self._server.stdout

        lowered = lower(node, None)
        given = [x for x in (*inputs, *outputs) if x is not None]
        values = {described: x for (described, _), x in zip(lowered.operands, given, strict=True)}
        send(ffi.buffer(lowered.node))
        spans, positions, alive = [], {}, []
        for position, slot in enumerate([*lowered.node.src, *lowered.node.dst]):
            if not slot:
                continue
            packed = isinstance(values[slot], Packed)
            alive.append(x := values[slot].unpack() if packed else values[slot])
            described, data = describe(leaves.constant(x)), arrays.raw(x)
            described.packed = packed
            low, high = byte_bounds(data) if data.size else (data.ctypes.data,) * 2
            send(ffi.buffer(described))
            twin = positions.get((low, high), -1)
            send(struct.pack("3q", high - low, data.ctypes.data - low, twin))
            positions.setdefault((low, high), position)
            spans.append(ffi.buffer(ffi.cast("char *", low), high - low))
            send(spans[-1])
        self._server.stdin.flush()

        error = ffi.new("sim_error *")
        for reply in ffi.buffer(error), *spans:
            data = replies.read(len(reply))
            if len(data) < len(reply):
                raise RuntimeError(f"the server ended with status {self._server.wait()}")
            if data != reply[:]:  # inputs may be read-only, and testops sees it if one changes
                reply[:] = data
        if text(error.message):
            raise RuntimeError(text(error.message))


if __name__ == "__main__":
    import build

    server = build.compile_object(Path(__file__).with_name("server.c"), [])
    objects = build.compile_core(sys.argv[2:])
    build.run_compiler("-pthread", server, *objects, "-lm", "-o", sys.argv[1])
