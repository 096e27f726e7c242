"""One model in ik_llama.cpp."""

from importlib import import_module
from typing import Any

import numpy as np

BATCH = 512


class Model:
    """With ik_llama.cpp's defaults. `past` stays in the cache."""

    def __init__(self, path: bytes, repack: bool, threads: int, cache: int, past: list[int]):
        self._api = api = import_module("ik_llama_cpp._ctypes_api")
        api.llama_backend_init()
        loading, running = api.llama_model_default_params(), api.llama_context_default_params()
        loading.repack_tensors, loading.use_mmap = repack, not repack
        loading.mla = running.mla_attn
        loading.flash_attn = running.flash_attn = True
        running.n_threads = running.n_threads_batch = threads
        running.type_k = running.type_v = cache
        running.n_ctx = len(past) + BATCH
        model = api.llama_model_load_from_file(path, loading)
        self._context = model and api.llama_init_from_model(model, running)
        if not self._context:
            raise SystemExit("ik_llama.cpp could not load the model")
        self._vocabulary_size = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        self._batch = api.llama_batch_init(BATCH, 0, 1)
        self._length, self._depth = 0, len(past)
        self.decode([past[start : start + BATCH] for start in range(0, len(past), BATCH)])

    def rewind(self) -> None:
        self._length = self._depth
        if self._depth:
            remove = self._api._lib.llama_kv_cache_seq_rm
            remove(self._api.llama_context_p(self._context), 0, self._depth, -1)
        else:
            self._api.llama_kv_cache_clear(self._context)

    def decode(self, batches: list[list[int]], keep: int = 1) -> None:
        batch = self._batch
        for tokens in batches:
            for i, token in enumerate(tokens):
                batch.token[i], batch.pos[i] = token, self._length + i
                batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
                batch.logits[i] = i >= len(tokens) - keep
            batch.n_tokens = len(tokens)
            if status := self._api.llama_decode(self._context, batch):
                raise SystemExit(f"llama_decode gave {status}")
            self._length += len(tokens)

    def logits(self, tokens: list[int]) -> Any:
        self.decode([tokens], len(tokens))
        rows = (self._api.llama_get_logits_ith(self._context, i) for i in range(len(tokens)))
        return np.array([np.ctypeslib.as_array(row, (self._vocabulary_size,)) for row in rows])
