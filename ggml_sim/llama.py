"""A llama.cpp model and context, on SIM0 or without it, through llama-cpp-python's C API."""

import ctypes
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import gguf
import llama_cpp as api
import numpy as np

from ggml_sim import PluginError

_log: list[str] = []
_log_callback = api.llama_log_callback(lambda level, text, _: _log.append(text.decode("latin-1")))
api.llama_log_set(_log_callback, None)
api.llama_backend_init()


def nmse(actual: Any, expected: Any) -> float:
    return float(
        np.square(actual - expected, dtype=float).sum() / np.square(expected, dtype=float).sum()
    )


class Llama:
    """Settings are llama.cpp's defaults, but for `settings`: fields of `llama_context_params`.

    Without `sim`, the model is given no devices, as by `-dev none`: that is plain llama.cpp.
    """

    def __init__(
        self,
        path: Path,
        sim: bool,
        threads: int,
        *,
        mmap: bool = True,
        cache: str = "f16",
        layers: int = -1,
        **settings: Any,
    ) -> None:
        _log.clear()
        loading = api.llama_model_default_params()
        loading.n_gpu_layers = layers
        self._no_devices = (ctypes.c_void_p * 1)()
        if not sim:
            loading.devices = ctypes.addressof(self._no_devices)
        if not mmap and hasattr(loading, "use_mmap"):  # older releases
            loading.use_mmap = False
        elif not mmap:
            loading.load_mode = api.LLAMA_LOAD_MODE_NONE
        self._model = api.llama_model_load_from_file(bytes(path), loading)

        self._path, self._context = path, None
        self._settings = dict.fromkeys(("n_threads", "n_threads_batch"), threads)
        kind = gguf.GGMLQuantizationType[cache.upper()]
        self._settings |= {"type_k": kind, "type_v": kind, **settings}
        self.open_context()
        self.log = "".join(_log)
        if sim != ("using device SIM0" in self.log):
            raise PluginError("llama.cpp passed SIM0 over: it is not loaded, or there is a GPU")
        self._vocabulary = api.llama_model_get_vocab(self._model)
        self._batch_size = settings.get("n_batch", api.llama_context_default_params().n_batch)
        self._batch = api.llama_batch_init(self._batch_size, 0, 1)
        self.vocabulary_size: int = api.llama_vocab_n_tokens(self._vocabulary)

    def open_context(self, **changes: Any) -> None:
        """Replaces the context with an empty one, whose settings are the first's but for these."""
        if self._context:
            api.llama_free(self._context)
        running = api.llama_context_default_params()
        for name, value in (self._settings | changes).items():
            setattr(running, name, value)
        self._context = self._model and api.llama_init_from_model(self._model, running)
        if not self._context:
            raise PluginError(f"llama.cpp could not load {self._path}: {''.join(_log[-4:])}")
        self._memory: Any = api.llama_get_memory(self._context)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        api.llama_batch_free(self._batch)
        api.llama_free(self._context)
        api.llama_model_free(self._model)

    @property
    def splits(self) -> int:
        """The most pieces that the scheduler cuts a graph into."""
        line = re.findall(r"graph.*splits = (.*?)(?:, input|$)", self.log, re.MULTILINE)[-1]
        return max(map(int, re.findall(r"\d+", re.sub(r"\(.*?\)", "", line))))

    def tokenize(self, text: str) -> list[int]:
        data = text.encode()
        tokens = (api.llama_token * len(data))()
        count = api.llama_tokenize(
            self._vocabulary, data, len(data), tokens, len(data), False, True
        )
        return list(tokens[:count])

    def length(self, sequence: int = 0) -> int:
        return int(api.llama_memory_seq_pos_max(self._memory, sequence)) + 1

    def decode(self, *sequences: Sequence[int], keep: int = 1) -> Any:
        """Continues sequence 0, 1, ... in one batch. Gives the logits of each one's last `keep`."""
        batch, count, outputs = self._batch, 0, 0
        if sum(map(len, sequences)) > self._batch_size:
            raise ValueError(f"a batch holds at most {self._batch_size} tokens")
        for sequence, tokens in enumerate(sequences):
            start = self.length(sequence)
            for i, token in enumerate(tokens):
                batch.token[count], batch.pos[count] = token, start + i
                batch.n_seq_id[count], batch.seq_id[count][0] = 1, sequence
                batch.logits[count] = i >= len(tokens) - keep
                count += 1
            outputs += min(keep, len(tokens))
        batch.n_tokens = count
        if status := api.llama_decode(self._context, batch):
            raise PluginError(f"llama_decode gave {status}: {''.join(_log[-4:])}")
        logits = api.llama_get_logits(self._context)
        # The next call overwrites them.
        return np.ctypeslib.as_array(logits, (outputs, self.vocabulary_size))

    def truncate(self, length: int) -> None:
        if length:
            api.llama_memory_seq_rm(self._memory, -1, length, -1)
        else:
            api.llama_memory_clear(self._memory, False)

    def shift(self, start: int, stop: int) -> None:
        """Drops these positions of sequence 0 and moves the later ones down."""
        api.llama_memory_seq_rm(self._memory, 0, start, stop)
        api.llama_memory_seq_add(self._memory, 0, stop, -1, start - stop)

    def save(self) -> Any:
        state = (ctypes.c_uint8 * api.llama_state_get_size(self._context))()
        api.llama_state_get_data(self._context, state, len(state))
        return state

    def restore(self, state: Any) -> None:
        if not api.llama_state_set_data(self._context, state, len(state)):
            raise PluginError(f"llama.cpp could not restore the state: {''.join(_log[-4:])}")

    def sequence_bytes(self, sequence: int) -> int:
        """Of its cache and recurrent state."""
        return int(api.llama_state_seq_get_size(self._context, sequence))

    def save_sequence(self) -> Any:
        """Sequence 0, for any sequence of a context that has as many as this one."""
        state = (ctypes.c_uint8 * self.sequence_bytes(0))()
        api.llama_state_seq_get_data(self._context, state, len(state), 0)
        return state

    def restore_sequence(self, state: Any, sequence: int) -> None:
        if not api.llama_state_seq_set_data(self._context, state, len(state), sequence):
            raise PluginError(f"llama.cpp could not restore a sequence: {''.join(_log[-4:])}")
