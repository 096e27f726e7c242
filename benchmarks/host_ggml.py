"""The ggml that llama-cpp-python ships, for the few calls that the package does not wrap."""

import ctypes
from pathlib import Path

import llama_cpp

ggml = ctypes.CDLL(str(Path(llama_cpp.__file__).parent / "lib" / "libggml-base.so"))
ggml.gguf_init_from_file.restype = ggml.ggml_get_data.restype = ctypes.c_void_p
ggml.ggml_get_name.restype = ctypes.c_char_p


class Tensor(ctypes.Structure):
    """The start of ggml_tensor."""

    _fields_ = (
        ("type", ctypes.c_int),
        ("buffer", ctypes.c_void_p),
        ("ne", ctypes.c_int64 * 4),
        ("nb", ctypes.c_size_t * 4),
    )

    @property
    def name(self) -> str:
        return str(ggml.ggml_get_name(ctypes.byref(self)).decode())

    @property
    def data(self) -> int:
        return int(ggml.ggml_get_data(ctypes.byref(self)))
