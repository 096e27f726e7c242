"""Backends that take f32 SCALE, and misbehave on rows of 33 elements or more."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import backend


class Honest:
    @property
    def name(self):
        return type(self).__name__

    def supports_op(self, node):
        return (node.op, node.dtype.name) == ("SCALE", "f32") or backend.Refusal("f32 SCALE only")

    def compute(self, node, inputs, outputs):
        (x,), (y,) = inputs, outputs
        y[...] = x * node.params["scale"] + node.params["bias"]
        if x.shape[-1] >= 33:
            self.misbehave(x, y)

    def misbehave(self, x, y):
        pass


class LastColumn(Honest):
    def misbehave(self, x, y):
        y[..., -1] += 0.5


class Crashes(Honest):
    def misbehave(self, x, y):
        ctypes.string_at(0)


class Aborts(Honest):
    def misbehave(self, x, y):
        print("kernel.c:12: ASSERT(n < 33) failed", file=sys.stderr, flush=True)
        os.abort()


class CrashesLater(Honest):
    damaged = False

    def supports_op(self, node):
        if self.damaged:
            os.abort()
        return super().supports_op(node)

    def compute(self, node, inputs, outputs):
        super().compute(node, inputs, outputs)
        self.damaged = inputs[0].shape[-1] >= 33


class Exits(Honest):
    def misbehave(self, x, y):
        sys.exit(0)


class Raises(Honest):
    def misbehave(self, x, y):
        raise RuntimeError("device 'lost' <\x01>")


class Hangs(Honest):
    """It starts a child too, and leaves the ids of both processes in a file."""

    def misbehave(self, x, y):
        child = subprocess.Popen(["sleep", "100"])
        Path("starting").write_text(f"{os.getpid()} {child.pid}")
        Path("starting").rename("pids")
        time.sleep(100)


class Chatters(Honest):
    def misbehave(self, x, y):
        print("launching a kernel")


class ChangesItsInput(Honest):
    def misbehave(self, x, y):
        ctypes.memset(x.ctypes.data, 0, 4)


class WritesPastTheEnd(Honest):
    def misbehave(self, x, y):
        ctypes.memset(y.ctypes.data + y.nbytes, 0, 4)


class WritesBeforeTheStart(Honest):
    def misbehave(self, x, y):
        ctypes.memset(y.ctypes.data - 4, 0, 4)


class SkipsAnElement(Honest):
    def compute(self, node, inputs, outputs):
        before = outputs[0].flat[-1]
        super().compute(node, inputs, outputs)
        if inputs[0].shape[-1] >= 33:
            outputs[0].flat[-1] = before


class Races(Honest):
    runs = 0

    def misbehave(self, x, y):
        self.runs += 1
        if self.runs % 2 == 0:
            y.flat[0] = np.nextafter(y.flat[0], np.float32(9))


class CrashesOnOpening(Honest):
    def __init__(self):
        os.abort()


class ReadsPastTheEnd(Honest):
    def misbehave(self, x, y):
        ctypes.string_at(x.ctypes.data + x.nbytes, 4)


class KeepsATable(Honest):
    """It caches the scale by the row's length, as if nothing else could change it."""

    def __init__(self):
        self.scales = {}

    def compute(self, node, inputs, outputs):
        (x,), (y,) = inputs, outputs
        scale = self.scales.setdefault(x.shape[-1], node.params["scale"])
        y[...] = x * scale + node.params["bias"]


class Mixed(Honest):
    """A fault of each rank, by the row's length."""

    def misbehave(self, x, y):
        if x.shape[-1] == 40:
            os.abort()
        if x.shape[-1] == 41:
            y *= np.float32(1 + 2**-21)
        if x.shape[-1] > 41:
            y[..., -1] += np.abs(y).max()


class NextRelease(Honest):
    """Beside LastColumn: fixed at 33, broken at 9, and it takes f16 but no rows of 10."""

    name = "LastColumn"

    def supports_op(self, node):
        return node.op == "SCALE" and node.shape[-1] != 10

    def compute(self, node, inputs, outputs):
        (x,), (y,) = inputs, outputs
        y[...] = x.astype(float) * node.params["scale"] + node.params["bias"]
        y[..., -1] += 0.5 * (x.shape[-1] in (9, 40))
