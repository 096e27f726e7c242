"""Backends that are SIM0 but for some faults, each of a kind that real backends have had."""

import os
import signal

import numpy as np

import backend
from testops.data.inputs import plain


class Planted:
    """A method named after an op spoils it, and `fused` may replace two or more nodes."""

    def __init__(self, **options):
        self.name, self.sim = type(self).__name__, backend.get("SIM0")
        self.supports_op = self.sim.supports_op

    def compute(self, node, inputs, outputs):
        def right(*given):
            self.sim.compute(node, given or inputs, outputs)

        getattr(self, node.op, lambda *_: right())(right, *inputs, *outputs)

    def prepare(self, run):
        def program(frame):
            def operands(node):
                inputs = [x and run.array(frame, x) for x in node.sources]
                return inputs, [run.array(frame, y) for y in node.outputs]

            position = 0
            while position < len(run.nodes):
                if not (taken := self.fused(run, position, operands)):
                    self.compute(run.nodes[position], *operands(run.nodes[position]))
                position += taken or 1

        return program

    def fused(self, run, position, operands):
        return 0


def ops_from(run, position, count):
    return [node.op for node in run.nodes[position : position + count]]


class Dense(Planted):
    def fused(self, run, position, operands):
        """A norm that is fused with its weights loses its epsilon."""
        if ops_from(run, position, 2) != ["RMS_NORM", "MUL"] or not run.transient(position):
            return 0
        ((x,), _), ((_, weights), (y,)) = map(operands, run.nodes[position : position + 2])
        y[...] = backend.rms_norm(x, 0) * weights
        return 2

    def ROPE(self, right, x, positions, factors, y):
        """The path for one token takes its place in the batch for its position."""
        right(x, positions * (len(positions) > 1), factors)

    def RMS_NORM(self, right, x, y):
        """Squares of x / 16 are f16, which only the outliers of a late layer overflow."""
        overflows = (np.abs(x) > 4096).any(axis=-1)
        right()
        y[overflows] = 0

    def FLASH_ATTN_EXT(self, right, q, k, v, mask, *rest):
        """Each query also sees the next token."""
        leaky = mask.copy()
        leaky[..., :-1, :] = mask[..., 1:, :]
        right(q, k, v, leaky, *rest[:-1])

    def MUL_MAT(self, right, w, x, y):
        """Rows are counted in 15 bits."""
        right()
        y[..., 1 << 15 :] = y[..., : max(y.shape[-1] - (1 << 15), 0)]

    def ADD(self, right, a, b, y):
        """The last vector overlaps the one before, which matters only in place."""
        in_place = np.shares_memory(a, y)
        right()
        if in_place and y.shape[-2] > 1:
            y[..., -1, -4:] += np.broadcast_to(b, y.shape)[..., -1, -4:]


class Experts(Planted):
    def fused(self, run, position, operands):
        """Gate and up change places when their products are fused with the activation."""
        nodes = run.nodes[position : position + 3]
        if ops_from(run, position, 3) != ["MUL_MAT_ID", "MUL_MAT_ID", "SWIGLU"]:
            return 0
        for node in nodes[:2]:
            self.compute(node, *operands(node))
        inputs, outputs = operands(nodes[2])
        self.compute(nodes[2], inputs[::-1], outputs)
        return 3

    def MUL_MAT_ID(self, right, w, x, ids, y):
        """The chosen experts are a view of the sorted ones, and are read as if contiguous."""
        right(w, x, np.lib.stride_tricks.as_strided(ids, strides=(4 * ids.shape[1], 4)))

    def SET_ROWS(self, right, rows, index, table):
        """Rounds towards zero on the way to f16."""
        right((plain(rows).view(np.uint32) & 0xFFFFE000).view(np.float32), index)


class Hybrid(Planted):
    def GATED_DELTA_NET(self, right, *operands):
        """Forgets the state that an earlier graph left."""
        right(*operands[:5], np.zeros_like(operands[5]))

    def SSM_CONV(self, right, x, weights, y):
        right(x, weights[:, ::-1].copy())


class HybridExperts(Hybrid, Experts):
    pass


class Caching(Planted):
    """Within a graph, takes activations at the address of earlier ones to be those."""

    def prepare(self, run):
        program = super().prepare(run)

        def afresh(frame):
            self.seen = {}
            program(frame)

        return afresh

    def MUL_MAT(self, right, w, x, y):
        right(w, self.seen.setdefault((x.ctypes.data, x.shape), x.copy()))


class Crashing(Planted):
    def SWIGLU(self, *_):
        os.kill(os.getpid(), signal.SIGSEGV)

    def ROPE(self, *_):
        raise RuntimeError("no such shader")


class Declining(Planted):
    def __init__(self, **options):
        super().__init__()
        self.supports_op = lambda node: node.op != "ROPE" or backend.Refusal("it has no sines")
