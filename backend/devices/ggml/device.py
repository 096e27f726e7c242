"""One ggml device, opened: its memory, its threads, and running a graph on it."""

import os
import threading
from typing import Any

from backend.devices.ggml import library
from backend.devices.ggml.library import Handle, ffi, text
from backend.errors import (
    BackendError,
    InvalidValue,
    OutOfMemory,
    Unavailable,
    UnknownBackend,
    suggest,
)
from backend.locks import Lock

_MAX_THREADS = 512  # GGML_MAX_N_THREADS
_POOL_PARAMS_ROOM = 4096  # ggml fills the structure in, so its layout does not matter
_FIRST_ADDRESS = 4096


class Device:
    def __init__(self, ggml: Any, name: str, threads: int | None) -> None:
        known = library.devices(ggml)
        spellings = {other.lower(): other for other in known}
        if name.lower() not in spellings:
            raise UnknownBackend(f"ggml has no device '{name}'; {suggest(name, known)}")
        self.ggml, self.name = ggml, spellings[name.lower()]
        self._handle = known[self.name]
        self.description = text(ggml.ggml_backend_dev_description(self._handle)).strip()
        stream = ggml.ggml_backend_dev_init(self._handle, ffi.NULL)
        if not stream:
            raise Unavailable(f"ggml could not start {self.name}")
        self._stream = ffi.gc(stream, ggml.ggml_backend_free)
        self._start_threads(threads or len(os.sched_getaffinity(0)))
        self.turn = Lock(threading.RLock)  # a ggml backend serves one thread at a time

        self.buffer_type = ggml.ggml_backend_dev_buffer_type(self._handle)
        # A device that computes in host memory gets the caller's arrays, guard pages and all,
        # through one buffer that spans the address space.
        self.host_memory: Handle = None
        if ggml.ggml_backend_buft_is_host(self.buffer_type):
            span = ggml.ggml_backend_cpu_buffer_from_ptr(ffi.cast("void *", _FIRST_ADDRESS), 2**62)
            self.host_memory = ffi.gc(span, ggml.ggml_backend_buffer_free)

    def _function(self, name: str, signature: str) -> Any:
        """One of the backend's optional functions; falsy if it has none of this name."""
        registry = self.ggml.ggml_backend_dev_backend_reg(self._handle)
        address = self.ggml.ggml_backend_reg_get_proc_address(registry, name.encode())
        return ffi.cast(signature, address)

    def _start_threads(self, threads: int) -> None:
        if not isinstance(threads, int) or not 1 <= threads <= _MAX_THREADS:
            raise InvalidValue(f"threads is {threads!r}; it must be 1 to {_MAX_THREADS}")
        if set_threads := self._function("ggml_backend_set_n_threads", "void (*)(void *, int)"):
            set_threads(self._stream, threads)
        # Without a pool of its own, the CPU backend would make one for each graph.
        if new_pool := self._function("ggml_threadpool_new", "void *(*)(void *)"):
            params = ffi.new("char[]", _POOL_PARAMS_ROOM)
            self.ggml.ggml_threadpool_params_init(params, threads)
            free_pool = self._function("ggml_threadpool_free", "void (*)(void *)")
            self._pool = ffi.gc(new_pool(params), free_pool)
            attach = self._function("ggml_backend_cpu_set_threadpool", "void (*)(void *, void *)")
            attach(self._stream, self._pool)

    def weight_buffer_types(self) -> list[Handle]:
        """The buffer types in which the device keeps weights in a layout of its own."""
        found: list[Handle] = []
        if query := self._function("ggml_backend_dev_get_extra_bufts", "void **(*)(void *)"):
            types = query(self._handle)
            while types and types[len(found)]:
                found.append(types[len(found)])
        return found

    def allocate(self, size: int) -> Handle:
        buffer = self.ggml.ggml_backend_buft_alloc_buffer(self.buffer_type, size)
        if not buffer:
            raise OutOfMemory(f"{self.name} could not allocate {size} bytes")
        return ffi.gc(buffer, self.ggml.ggml_backend_buffer_free)

    def lay_out(self, graph: Handle) -> Handle:
        """Gives memory to the tensors that have none, reusing it as llama.cpp's graphs do."""
        allocator = ffi.gc(
            self.ggml.ggml_gallocr_new(self.buffer_type), self.ggml.ggml_gallocr_free
        )
        if not self.ggml.ggml_gallocr_alloc_graph(allocator, graph):
            raise OutOfMemory(f"{self.name} could not allocate a graph's results")
        return allocator

    def supports(self, graph: Handle) -> bool:
        count = self.ggml.ggml_graph_n_nodes(graph)
        nodes = (self.ggml.ggml_graph_node(graph, i) for i in range(count))
        return all(self.ggml.ggml_backend_dev_supports_op(self._handle, node) for node in nodes)

    def compute(self, graph: Handle) -> None:
        if status := self.ggml.ggml_backend_graph_compute(self._stream, graph):
            raise BackendError(f"{self.name}: {text(self.ggml.ggml_status_to_string(status))}")
