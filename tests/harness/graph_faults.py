"""Backends that are right for any one node run once, and wrong in fusion, reuse or aliasing."""

import copy

import numpy as np

import backend
from backend.device import interpreter
from testops.data.inputs import plain, storage

FAULTS = {}  # by name: what makes the backend, and the ops whose default cases must show it up


def compute(node, inputs, outputs, **params):
    node = copy.copy(node)
    node.params = {**node.params, **params}
    backend.get("CPU").compute(node, inputs, outputs)


class Honest:
    name = "honest"

    def supports_op(self, node):
        return True

    def compute(self, node, inputs, outputs):
        compute(node, inputs, outputs)

    def prepare(self, run):
        return interpreter(self, run)


class Stepping(Honest):
    """Gives `step` each node with its arrays, the node after it, and a dict that the plan keeps."""

    def order(self, nodes):
        return nodes

    def prepare(self, run):
        nodes, kept = self.order(list(run.nodes)), {}

        def program(frame):
            for node, after in zip(nodes, [*nodes[1:], None], strict=True):
                inputs = [None if x is None else run.array(frame, x) for x in node.sources]
                outputs = [run.array(frame, y) for y in node.outputs]
                self.step(node, inputs, outputs, after, kept.setdefault(node, {}))

        return program

    def step(self, node, inputs, outputs, after, kept):
        compute(node, inputs, outputs)


def reads(node, earlier):
    return node is not None and any(x and x.buffer is earlier.buffer for x in node.sources)


def fault(name, ops, kind, *arguments):
    FAULTS[name] = (lambda: kind(*arguments), ops.split())


class LosesAParameter(Stepping):
    def __init__(self, first, second, params):
        self.pair, self.params = (first, second), params

    def step(self, node, inputs, outputs, after, kept):
        is_fused = reads(after, node) and (node.op, after.op) == self.pair
        compute(node, inputs, outputs, **(self.params if is_fused else {}))


for ops, first, second, params in [
    ("RMS_NORM_MUL_ADD", "RMS_NORM", "MUL", {"eps": 0.0}),
    ("NORM_MUL_ADD", "NORM", "MUL", {"eps": 1e-5}),
    ("GROUP_NORM_MUL_ADD", "GROUP_NORM", "MUL", {"num_groups": 4}),
    ("ROPE_SET_ROWS", "ROPE", "SET_ROWS", {"attn_factor": 1.0}),
    ("ROPE_SET_ROWS", "ROPE", "SET_ROWS", {"freq_base": 10000.0}),
    ("ROPE_SET_ROWS", "ROPE", "SET_ROWS", {"exact_ramp": False}),
    ("MUL_MAT_FUSION", "SWIGLU_OAI", "MUL", {"alpha": 1.702}),
    ("GRAPH", "SCALE", "TANH", {"bias": 0.0}),
    ("GRAPH", "SOFT_MAX", "MUL_MAT", {"max_bias": 0.0}),
    ("GRAPH", "SWIGLU_OAI", "MUL_MAT", {"limit": 7.0}),
]:
    fault(
        f"{first}_{second}_loses_{next(iter(params))}", ops, LosesAParameter, first, second, params
    )


class FusesDespiteAReader(Stepping):
    """Never stores the result of a node that it fuses with the next."""

    def __init__(self, first, second):
        self.pair, self.unstored = (first, second), []

    def step(self, node, inputs, outputs, after, kept):
        compute(node, inputs, outputs)
        for y, fused in self.unstored:
            if not np.may_share_memory(y, storage(outputs[0])):
                y[...] = 0 if fused is node else y
        is_fused = reads(after, node) and (node.op, after.op) == self.pair
        self.unstored = [(outputs[0], after)] if is_fused else []


for ops, first, second in [
    ("RMS_NORM_MUL_ADD", "RMS_NORM", "MUL"),
    ("MUL_MAT_ADD", "MUL_MAT", "ADD"),
    ("ROPE_SET_ROWS", "ROPE", "SET_ROWS"),
    ("SSM_CONV_BIAS_SILU", "ADD", "SILU"),
    ("MUL_MAT_FUSION", "MUL_MAT_ID", "ADD_ID"),
]:
    fault(f"{first}_{second}_despite_a_reader", ops, FusesDespiteAReader, first, second)


class ReadsBeforeTheWrite(Stepping):
    def __init__(self, op):
        self.op = op

    def order(self, nodes):
        return sorted(nodes, key=lambda node: node.op == self.op)


class WritesBeforeTheRead(Stepping):
    """Orders nodes by the results that they read, and forgets what they overwrite."""

    def order(self, nodes):
        for i in range(1, len(nodes)):
            read, write = nodes[i - 1 : i + 1]
            if reads(read, write) and not reads(write, read):
                nodes[i - 1 : i + 1] = write, read
        return nodes


class KeepsQuantizedActivations(Honest):
    """For the next product of the run, by their address, though a node has written to them."""

    def prepare(self, run):
        program = interpreter(self, run)
        return lambda frame: (setattr(self, "kept", {}), program(frame))

    def compute(self, node, inputs, outputs):
        if node.op == "MUL_MAT" and node.sources[0].dtype.is_block:
            inputs[1] = self.kept.setdefault(inputs[1].ctypes.data, inputs[1].copy())
        compute(node, inputs, outputs)


fault("reads_a_cache_before_the_write", "ATTENTION_LAYER", ReadsBeforeTheWrite, "SET_ROWS")
fault("reads_a_cache_before_the_copy", "COPY_TO_CACHE", ReadsBeforeTheWrite, "CPY")
fault("writes_before_an_earlier_read", "GRAPH", WritesBeforeTheRead)
fault("keeps_overwritten_activations", "GRAPH", KeepsQuantizedActivations)


class Keeps(Stepping):
    """Keeps a source from the first run that had the same key."""

    def __init__(self, op, position, key, copies=True):
        self.op, self.position, self.key, self.copies = op, position, key, copies

    def step(self, node, inputs, outputs, after, kept):
        if node.op == self.op and (x := inputs[self.position]) is not None:
            inputs[self.position] = kept.setdefault(self.key(x), x.copy() if self.copies else x)
        compute(node, inputs, outputs)


def shape(x):
    return x.shape


def address(x):
    return storage(x).ctypes.data, x.shape


fault("keeps_the_first_values", "SILU", Keeps, "SILU", 0, shape)
fault("keeps_the_first_positions", "ROPE", Keeps, "ROPE", 1, address)
fault("keeps_the_first_mask", "SOFT_MAX", Keeps, "SOFT_MAX", 1, address)
fault("keeps_the_first_sinks", "FLASH_ATTN_EXT", Keeps, "FLASH_ATTN_EXT", 4, address)
fault("keeps_the_first_experts", "MUL_MAT_ID", Keeps, "MUL_MAT_ID", 2, shape)
fault("keeps_the_first_cache_slots", "SET_ROWS", Keeps, "SET_ROWS", 1, shape)
fault("takes_keys_for_weights", "ATTENTION_LAYER MUL_MAT", Keeps, "MUL_MAT", 0, address)
fault("keeps_the_first_address", "RMS_NORM", Keeps, "RMS_NORM", 0, shape, False)


class KeepsTheFirstLength(Stepping):
    def __init__(self, type):
        self.type = type

    def supports_op(self, node):
        return node.op == "FLASH_ATTN_EXT" and node.sources[1].dtype.name == self.type

    def step(self, node, inputs, outputs, after, kept):
        q, k, v, mask, sinks = inputs
        keys = kept.setdefault("keys", k.shape[2])
        mask = None if mask is None else mask[..., :keys]
        compute(node, [q, k[:, :, :keys], v[:, :, :keys], mask, sinks], outputs)


class KeepsTheMostRows(Stepping):
    """Right while sizes grow. Once they shrink, it averages over the longer length."""

    def step(self, node, inputs, outputs, after, kept):
        kept["most"] = max(kept.get("most", 1), inputs[0].shape[-1])
        compute(node, inputs, outputs)
        outputs[0][...] = outputs[0] * (inputs[0].shape[-1] / kept["most"])


class RearrangesAfterOneToken(Stepping):
    def __init__(self, type, wrong_from=2):
        self.type, self.wrong_from = type, wrong_from

    def supports_op(self, node):
        return node.op in ("MUL_MAT", "MUL_MAT_ID") and node.sources[0].dtype.name == self.type

    def step(self, node, inputs, outputs, after, kept):
        tokens = inputs[1].shape[0 if node.op == "MUL_MAT_ID" else -2]
        if kept and tokens >= self.wrong_from:
            inputs[0] = plain(inputs[0])[..., ::-1, :]
        elif tokens == 1:
            kept["rearranged"] = True
        compute(node, inputs, outputs)


class RearrangesATable(Stepping):
    """Its products follow the new layout, and GET_ROWS does not."""

    rearranged = None

    def step(self, node, inputs, outputs, after, kept):
        if node.op == "MUL_MAT":
            self.rearranged = node.sources[0].buffer
        elif node.op == "GET_ROWS" and node.sources[0].buffer is self.rearranged:
            inputs[0] = plain(inputs[0])[::-1]
        compute(node, inputs, outputs)


class KeepsTheFirstDepth(Stepping):
    def step(self, node, inputs, outputs, after, kept):
        depth = kept.setdefault("depth", inputs[1].shape[-1])
        compute(node, [plain(x)[..., :depth] for x in inputs], outputs)


fault("keeps_the_first_length", "FLASH_ATTN_EXT", KeepsTheFirstLength, "f16")
fault("keeps_the_first_length_of_q8_0_keys", "FLASH_ATTN_EXT", KeepsTheFirstLength, "q8_0")
fault("keeps_the_first_length_of_a_transposed_cache", "MUL_MAT", KeepsTheFirstDepth)
fault("looks_up_rows_that_it_has_rearranged", "TIED_EMBEDDINGS", RearrangesATable)
fault("rearranges_q4_K_and_forgets_prompts", "MUL_MAT", RearrangesAfterOneToken, "q4_K", 32)
fault("keeps_the_longest_length", "MEAN", KeepsTheMostRows)
fault("rearranges_q8_0_after_one_token", "MUL_MAT MUL_MAT_ID", RearrangesAfterOneToken, "q8_0")
fault("rearranges_q6_K_after_one_token", "MUL_MAT MUL_MAT_ID", RearrangesAfterOneToken, "q6_K")


class WrongInPlace(Honest):
    """Clears its output first, which matters only if that is the source at this position."""

    def __init__(self, position, strided):
        self.position, self.strided = position, strided

    def compute(self, node, inputs, outputs):
        x, y = inputs[self.position], outputs[-1]
        if x is not None and np.shares_memory(x, y) and y.flags.c_contiguous != self.strided:
            y[...] = 0
        compute(node, inputs, outputs)


for strided in (False, True):
    view = "_on_a_view" * strided
    ops = "ADD NORM GELU ROPE SOFT_MAX SCALE CUMSUM SWIGLU ADD_ID"
    fault(f"wrong_onto_the_first_operand{view}", ops, WrongInPlace, 0, strided)
    fault(f"wrong_onto_the_second_operand{view}", "MUL DIV SWIGLU", WrongInPlace, 1, strided)
fault("wrong_onto_a_view_of_the_state", "SSM_SCAN", WrongInPlace, 0, True)
fault("wrong_onto_the_state", "GATED_DELTA_NET RWKV_WKV7", WrongInPlace, -1, False)
