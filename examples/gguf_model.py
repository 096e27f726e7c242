"""The settings and weights of a llama GGUF file, with a check that all of them are used."""

import re
from pathlib import Path
from typing import Any

import gguf

import backend

# These repeat what the weights' shapes say, or change nothing that is computed.
_DESCRIPTIVE = {
    *("context_length", "embedding_length", "feed_forward_length", "vocab_size"),
    *("attention.key_length", "attention.value_length", "tensor_data_layout"),
    *("rope.scaling.finetuned", "rope.scaling.original_context_length"),
}
_NEUTRAL = {"expert_count": 0, "expert_used_count": 0, "attention.causal": True}


def _value(file: gguf.GGUFReader, key: str, default: Any = None) -> Any:
    field = file.get_field(key)
    return default if field is None else field.contents()


def _shards(first: gguf.GGUFReader) -> list[gguf.GGUFReader]:
    count = _value(first, "split.count", 1)
    if count <= 1:
        return [first]
    path = Path(str(first.data.filename))
    name = re.fullmatch(rf"(.*)-00001-of-{count:05}\.gguf", path.name)
    if not name or _value(first, "split.no"):
        raise ValueError(f"it has {count} shards; give the first, as NAME-00001-of-{count:05}.gguf")
    rest = (path.with_name(f"{name[1]}-{n:05}-of-{count:05}.gguf") for n in range(2, count + 1))
    return [first, *map(gguf.GGUFReader, rest)]


class Model:
    """Notes what is asked of it, since a model that ignores a part would run and be wrong."""

    def __init__(self, file: gguf.GGUFReader) -> None:
        if (architecture := _value(file, "general.architecture")) != "llama":
            raise ValueError(f"its architecture is {architecture}; only llama is implemented")
        shards = _shards(file)
        if any(shard.byte_order != "I" for shard in shards):
            raise ValueError("it is big-endian, which is not implemented")
        self._file = file
        self._tensors = {tensor.name: tensor for shard in shards for tensor in shard.tensors}
        keys = {key.removeprefix("llama.") for key in file.fields if key.startswith("llama.")}
        telling = {key for key in keys if _value(file, f"llama.{key}") != _NEUTRAL.get(key)}
        self._unused = {*(f"llama.{key}" for key in telling - _DESCRIPTIVE), *self._tensors}
        if "llama.expert_count" in self._unused:
            raise ValueError("it is a mixture of experts, which is not implemented")

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise ValueError(f"it has no tensor {name}")
        self._unused.discard(name)
        kind, data = backend.dtype(self._tensors[name].tensor_type), self._tensors[name].data
        return backend.Quantized(data, kind) if kind.is_block else data.view(kind.numpy)

    def setting(self, name: str, default: Any = None) -> Any:
        self._unused.discard(f"llama.{name}")
        value = _value(self._file, f"llama.{name}", default)
        if value is None:
            raise ValueError(f"it has no llama.{name}")
        if isinstance(value, list):
            raise ValueError(f"its llama.{name} is given layer by layer, which is not implemented")
        return value

    def require_all_used(self) -> None:
        if self._unused:
            first, *rest = sorted(self._unused)
            others = f" and {len(rest)} more" if rest else ""
            raise ValueError(f"it has {first}{others}, which this program does not implement")
