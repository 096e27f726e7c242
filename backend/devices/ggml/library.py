"""A real libggml, through its public functions. Of its structures, only the tensor's is read."""

import atexit
import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cffi import FFI

from backend.errors import Unavailable, Unsupported

type Handle = Any

ffi = FFI()
ffi.cdef("""
typedef void *handle, *context, *tensor;
struct init_params { size_t mem_size; void *mem_buffer; bool no_alloc; };
struct ggml_tensor {
    int type; handle buffer; int64_t ne[4]; size_t nb[4]; int op; int32_t op_params[16];
    int32_t flags; tensor src[10]; tensor view_src; size_t view_offs; void *data;
};

const char *ggml_version(void);
void ggml_log_set(void (*)(int, const char *, void *), void *);
const char *ggml_type_name(int);
int64_t ggml_blck_size(int);
size_t ggml_type_size(int);

void ggml_backend_load_all_from_path(const char *);
handle ggml_backend_load(const char *);
size_t ggml_backend_dev_count(void);
handle ggml_backend_dev_get(size_t);
const char *ggml_backend_dev_name(handle);
const char *ggml_backend_dev_description(handle);
handle ggml_backend_dev_backend_reg(handle);
handle ggml_backend_dev_buffer_type(handle);
handle ggml_backend_dev_init(handle, const char *);
bool ggml_backend_dev_supports_op(handle, tensor);
void *ggml_backend_reg_get_proc_address(handle, const char *);
void ggml_backend_free(handle);
int ggml_backend_graph_compute(handle, handle);
const char *ggml_status_to_string(int);
void ggml_threadpool_params_init(void *, int);

bool ggml_backend_buft_is_host(handle);
const char *ggml_backend_buft_name(handle);
handle ggml_backend_cpu_buffer_from_ptr(void *, size_t);
handle ggml_backend_alloc_ctx_tensors_from_buft(context, handle);
void ggml_backend_buffer_free(handle);
int ggml_backend_tensor_alloc(handle, tensor, void *);
void ggml_backend_tensor_set(tensor, const void *, size_t, size_t);
void ggml_backend_tensor_get(tensor, void *, size_t, size_t);
size_t ggml_nbytes(tensor);
bool ggml_is_contiguous(tensor);
void ggml_set_input(tensor);
void ggml_set_output(tensor);
handle ggml_backend_buft_alloc_buffer(handle, size_t);
size_t ggml_backend_buft_get_alloc_size(handle, tensor);
void *ggml_backend_buffer_get_base(handle);
handle ggml_gallocr_new(handle);
bool ggml_gallocr_alloc_graph(handle, handle);
void ggml_gallocr_free(handle);

context ggml_init(struct init_params);
void ggml_free(context);
size_t ggml_tensor_overhead(void);
size_t ggml_graph_overhead_custom(size_t, bool);
handle ggml_new_graph_custom(context, size_t, bool);
void ggml_build_forward_expand(handle, tensor);
int ggml_graph_n_nodes(handle);
tensor ggml_graph_node(handle, int);

tensor ggml_new_tensor_4d(context, int, int64_t, int64_t, int64_t, int64_t);
tensor ggml_view_4d(context, tensor, int64_t, int64_t, int64_t, int64_t,
                    size_t, size_t, size_t, size_t);
tensor ggml_reshape_4d(context, tensor, int64_t, int64_t, int64_t, int64_t);
tensor ggml_permute(context, tensor, int, int, int, int);
tensor ggml_cpy(context, tensor, tensor);

bool ggml_prec_set_acc(tensor, int); /* from ggml 1.0, in place of each op's own setter */
""")

_LOG_LEVEL_WARN, _LOG_LEVEL_ERROR = 3, 4
_TENSOR_OVERHEAD = 368  # from 0.9.1 on
_FILE_NAME = "libggml.dylib" if sys.platform == "darwin" else "libggml.so"
_loaded: dict[Path, Any] = {}


def declare(prototypes: str) -> None:
    """Makes more of ggml's functions callable. Its handles are `context` and `tensor`."""
    ffi.cdef(prototypes, override=True)


def text(pointer: Any) -> str:
    return os.fsdecode(ffi.string(pointer))


def fields(tensor: Handle) -> Any:
    return ffi.cast("struct ggml_tensor *", tensor)


class MissingFunction(Unsupported, AttributeError):
    pass


class _Library:
    """A node that needs a function which this release lacks is refused."""

    def __init__(self, path: Path) -> None:
        # Plugins find ggml's functions among the global symbols.
        self._functions = ffi.dlopen(str(path), os.RTLD_NOW | os.RTLD_GLOBAL)
        if self.ggml_tensor_overhead() != _TENSOR_OVERHEAD:
            raise Unavailable(f"{path} lays its tensors out in a way that is not known")

    def __getattr__(self, name: str) -> Any:
        try:
            function = getattr(self._functions, name)
        except AttributeError:
            raise MissingFunction(f"this ggml has no {name}") from None
        setattr(self, name, function)
        return function


def _find(folder: str | os.PathLike[str] | None) -> Path:
    if folder is None:
        package = find_spec("llama_cpp")
        if not package or not package.origin:
            raise Unavailable(
                "there is no libggml to use: name its folder with --ggml-lib (lib= from Python), "
                "or pip install llama-cpp-python"
            )
        # That package loads its libraries from there, if it is set.
        folder = os.environ.get("LLAMA_CPP_LIB_PATH") or Path(package.origin).parent
    root = Path(folder).expanduser()
    places = [root, root / "lib", root / "bin"]
    if root.name == "bin":  # a build keeps its libraries there, and an installation beside it
        places.append(root.parent / "lib")
    for place in places:
        if (place / _FILE_NAME).is_file():
            # A wheel holds copies under each name, and libllama loads the one with a major version.
            return next(place.resolve().glob(f"{_FILE_NAME}.?"), place.resolve() / _FILE_NAME)
    raise Unavailable(f"there is no {_FILE_NAME} in {root}, nor in its lib or bin")


def load(folder: str | os.PathLike[str] | None) -> Any:
    """The libggml in `folder`, or else llama-cpp-python's."""
    path = _find(folder)
    if path not in _loaded:
        if _loaded:
            raise Unavailable(
                f"cannot load {path}: this process has {next(iter(_loaded))}, "
                "and two copies of ggml would call each other's functions"
            )
        try:
            _loaded[path] = _Library(path)
        except OSError as error:
            raise Unavailable(str(error)) from None
    return _loaded[path]


def loaded_folder() -> Path:
    return next(iter(_loaded)).parent


def _write_problems(level: int, message: Any, _: Any) -> None:
    if level in (_LOG_LEVEL_WARN, _LOG_LEVEL_ERROR):
        sys.stderr.write(text(message))


log_problems = ffi.callback("void(int, const char *, void *)", _write_problems)


@cache
def _load_backends(ggml: Any) -> None:
    if "llama_cpp" not in sys.modules:  # which has a log of its own
        ggml.ggml_log_set(log_problems, ffi.NULL)
        atexit.register(ggml.ggml_log_set, ffi.NULL, ffi.NULL)
    ggml.ggml_backend_load_all_from_path(bytes(loaded_folder()))


def devices(ggml: Any) -> dict[str, Handle]:
    """Every device by name, with those of the backends beside libggml and in GGML_BACKEND_PATH."""
    _load_backends(ggml)
    found = map(ggml.ggml_backend_dev_get, range(ggml.ggml_backend_dev_count()))
    return {text(ggml.ggml_backend_dev_name(device)): device for device in found}
