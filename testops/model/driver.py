"""A program that runs a prompt, and the tokens after it, on any release of libllama.

libllama's structures change often, so none is read or changed: they only pass from the function
that makes them to the one that takes them.
"""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from backend.devices.ggml import library
from backend.devices.ggml.library import ffi
from backend.errors import BackendError, Unavailable

library.declare("""
typedef struct { uint64_t room[128]; } opaque;
void llama_backend_init(void);
void llama_log_set(void (*)(int, const char *, void *), void *);
opaque llama_model_default_params(void);
opaque llama_context_default_params(void);
handle llama_model_load_from_file(const char *, opaque);
handle llama_init_from_model(handle, opaque);
handle llama_model_get_vocab(handle);
bool llama_model_has_encoder(handle);
uint32_t llama_n_ctx(handle);
void llama_set_n_threads(handle, int32_t, int32_t);
int llama_vocab_type(handle);
int32_t llama_vocab_n_tokens(handle);
int32_t llama_tokenize(handle, const char *, int32_t, int32_t *, int32_t, bool, bool);
opaque llama_batch_get_one(int32_t *, int32_t);
int32_t llama_encode(handle, opaque);
int32_t llama_decode(handle, opaque);
handle llama_get_memory(handle);
float *llama_get_logits_ith(handle, int32_t);
""")

_NO_VOCABULARY = 0
_TOKENS_PER_BYTE = 3  # a space may become a character of three bytes


def _open_libllama(folder: str | None) -> Any:
    library.devices(library.load(folder))
    beside = library.loaded_folder()
    path = next(beside.glob("libllama.so.?"), beside / "libllama.so")
    if not path.is_file():
        raise Unavailable(f"there is no libllama in {beside}; name a program after -- instead")
    return ffi.dlopen(str(path), os.RTLD_NOW | os.RTLD_GLOBAL)


def _tokenize(llama: Any, vocabulary: Any, text: bytes) -> list[int]:
    if llama.llama_vocab_type(vocabulary) == _NO_VOCABULARY:
        return [byte % llama.llama_vocab_n_tokens(vocabulary) for byte in text[::4]]
    tokens = ffi.new("int32_t[]", _TOKENS_PER_BYTE * (len(text) + 4))
    count = llama.llama_tokenize(vocabulary, text, len(text), tokens, len(tokens), True, True)
    return list(tokens[0 : max(count, 0)])


def _generate(folder: str | None, path: Path, prompt: bytes, count: int) -> None:
    llama = _open_libllama(folder)
    llama.llama_log_set(library.log_problems, ffi.NULL)
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    context = model and llama.llama_init_from_model(model, llama.llama_context_default_params())
    if not context:
        raise Unavailable(f"libllama could not load {path}")
    threads = max(len(os.sched_getaffinity(0)) // 2, 1)  # the workers that judge need the rest
    llama.llama_set_n_threads(context, threads, threads)
    vocabulary = llama.llama_model_get_vocab(model)
    tokens, room = _tokenize(llama, vocabulary, prompt), llama.llama_n_ctx(context)
    if not 0 < len(tokens) <= room - count:
        raise Unavailable(
            f"the prompt has {len(tokens)} tokens, and {count} follow; from 1 to {room} fit. "
            "For more, name a program after --"
        )

    def feed(function: Any) -> None:
        array = ffi.new("int32_t[]", tokens)
        if status := function(context, llama.llama_batch_get_one(array, len(tokens))):
            raise Unavailable(f"libllama could not run the tokens: status {status}")

    if llama.llama_model_has_encoder(model) or not llama.llama_get_memory(context):
        feed(llama.llama_encode)
    for _ in range(count + 1 if llama.llama_get_memory(context) else 0):
        feed(llama.llama_decode)
        size = llama.llama_vocab_n_tokens(vocabulary) * ffi.sizeof("float")
        if not (logits := llama.llama_get_logits_ith(context, -1)):
            break
        tokens = [int(np.frombuffer(ffi.buffer(logits, size)[:], np.float32).argmax())]


if __name__ == "__main__":
    folder, model, prompt, count = sys.argv[1:]
    try:
        _generate(folder or None, Path(model), os.fsencode(prompt), int(count))
    except BackendError as error:
        sys.exit(str(error))
