"""Single ops in ik_llama.cpp's libggml, which has ggml's API of 2024."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from testops.judging import timing

LIBRARY = Path("ik_llama_cpp", "lib", "libggml.so")
_ALIGNMENT = 64
_CONTEXT_BYTES = 1 << 16  # for a graph of one node; tensors' data lie elsewhere
_GRAPH_SIZE = 16

_ffi = cffi.FFI()
_ffi.cdef("""
struct opening { size_t size; void *buffer; bool no_alloc; };
void *ggml_init(struct opening);
void ggml_free(void *);
size_t ggml_type_size(int);
size_t ggml_nbytes(void *);
void *ggml_new_tensor(void *, int, int, const int64_t *);
void *ggml_mul_mat(void *, void *, void *);
void *ggml_flash_attn_ext(void *, void *, void *, void *, void *, float, float, float);
void *ggml_new_graph_custom(void *, size_t, bool);
void ggml_build_forward_expand(void *, void *);
void *ggml_backend_cpu_init(void);
void ggml_backend_cpu_set_n_threads(void *, int);
void *ggml_backend_cpu_buffer_from_ptr(void *, size_t);
void ggml_backend_buffer_free(void *);
void ggml_backend_tensor_alloc(void *, void *, void *);
int ggml_backend_graph_compute(void *, void *);
int iqk_repacked_type(void *);
void iqk_repack_tensor(void *);
""")


@dataclass(frozen=True)
class Source:
    type: int  # ggml's number
    shape: tuple[int, ...]
    data: Any  # its bytes


@dataclass(frozen=True)
class Node:
    op: str  # ggml's constructor, without the prefix
    sources: list[Source]
    numbers: tuple[float, ...] = ()


class Ops:
    """Holds one node at a time, in each layout that its first source can have."""

    def __init__(self, folder: Path, threads: int) -> None:
        library: Any = _ffi.dlopen(str(folder / LIBRARY))
        self._ggml = library
        self._backend = self._ggml.ggml_backend_cpu_init()
        self._ggml.ggml_backend_cpu_set_n_threads(self._backend, threads)
        self._context: Any = None
        self._buffers: list[Any] = []
        self._calls: list[timing.Call] = []

    def block_size(self, type: int) -> int:
        """In bytes, and 0 for a type that it lacks."""
        return int(self._ggml.ggml_type_size(type))

    def _allocate(self, tensor: Any) -> Any:
        size = self._ggml.ggml_nbytes(tensor)
        memory = np.zeros(size + _ALIGNMENT, np.uint8)
        data = memory[-memory.ctypes.data % _ALIGNMENT :][:size]
        start = _ffi.from_buffer(data)
        buffer = self._ggml.ggml_backend_cpu_buffer_from_ptr(start, size)
        self._ggml.ggml_backend_tensor_alloc(buffer, tensor, start)
        self._buffers.append((_ffi.gc(buffer, self._ggml.ggml_backend_buffer_free), data))
        return data

    def _tensor(self, source: Source) -> Any:
        extents = source.shape[::-1]
        tensor = self._ggml.ggml_new_tensor(self._context, source.type, len(extents), extents)
        self._allocate(tensor)[:] = source.data
        return tensor

    def _graph(self, node: Node, repack: bool) -> Callable[[], Any]:
        ggml, tensors = self._ggml, [*map(self._tensor, node.sources)]
        if repack:
            ggml.iqk_repack_tensor(tensors[0])
        result = getattr(ggml, f"ggml_{node.op}")(self._context, *tensors, *node.numbers)
        values = self._allocate(result).view(np.float32)
        graph = ggml.ggml_new_graph_custom(self._context, _GRAPH_SIZE, False)
        ggml.ggml_build_forward_expand(graph, result)

        def run() -> Any:
            if status := ggml.ggml_backend_graph_compute(self._backend, graph):
                raise SystemExit(f"computing the graph failed with status {status}")
            return values

        return run

    def _can_repack(self, source: Source) -> bool:
        tensor = self._ggml.ggml_new_tensor(self._context, source.type, 2, source.shape[::-1])
        return bool(self._ggml.iqk_repacked_type(tensor) != source.type)

    def load(self, node: Node, copies: int) -> int:
        """Gives the number of layouts. Calls rotate through `copies` of the sources."""
        self._calls, self._buffers = [], []
        context = self._ggml.ggml_init([_CONTEXT_BYTES * copies, _ffi.NULL, True])
        self._context = _ffi.gc(context, self._ggml.ggml_free)
        repacks = node.op == "mul_mat" and self._can_repack(node.sources[0])
        for repack in (False, True) if repacks else (False,):
            graphs = [self._graph(node, repack) for _ in range(copies)]
            self._calls.append(timing.rotation(graphs) if copies > 1 else graphs[0])
        return len(self._calls)

    def run(self, layout: int) -> tuple[float, Any]:
        return timing.clocked(self._calls[layout])

    def take_turn(self, layout: int, seconds: float) -> timing.Turn:
        return timing.take_turn(self._calls[layout], seconds)
