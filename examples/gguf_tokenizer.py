"""The byte-level BPE tokenizer that a GGUF file describes, built with the `tokenizers` package."""

import json
from functools import partial
from typing import Any

import gguf

_ENDINGS = r"'(?:s|t|re|ve|m|ll|d)"
_GPT2 = rf"{_ENDINGS}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)"


def _gpt4(digits: int) -> str:
    word, signs = r"[^\r\n\p{L}\p{N}]?\p{L}+", r" ?[^\s\p{L}\p{N}]+[\r\n]*"
    return rf"(?i:{_ENDINGS})|{word}|\p{{N}}{{1,{digits}}}|{signs}|\s*[\r\n]+|\s+(?!\S)|\s+"


# Llama 3's tokenizer also takes a whole word that is in its vocabulary, and starts with a token.
_LLAMA3 = ("llama3", "llama-v3", "llama-bpe")
# By `tokenizer.ggml.pre`: the patterns that, one after another, cut text into words.
_SPLITS = {
    "default": [r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}"],
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    "qwen2": [_gpt4(1)],
    **{name: [_gpt4(3)] for name in _LLAMA3},
}
# Beside those that the file names, these end a text.
_ENDS = ("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>")
_UNPRINTED = (gguf.TokenType.CONTROL, gguf.TokenType.UNKNOWN)


def _described(ids: dict[str, int], merges: list[str], pre: str) -> str:
    """As a tokenizer.json, which every release of the package reads."""
    splits = [
        {"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False}
        for each in _SPLITS[pre]
    ]
    as_bytes = {"type": "ByteLevel"} | dict.fromkeys(
        ("add_prefix_space", "trim_offsets", "use_regex"), False
    )
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": [],
            "model": {
                "type": "BPE",
                "vocab": ids,
                "merges": merges,
                "ignore_merges": pre in _LLAMA3,
            },
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, as_bytes]},
            "decoder": as_bytes,
        }
    )


class Tokenizer:
    def __init__(self, file: gguf.GGUFReader) -> None:
        import tokenizers  # an extra: the model itself runs without it

        fields: dict[str, Any] = {
            name.removeprefix("tokenizer.ggml."): field.contents()
            for name, field in file.fields.items()
            if name.startswith("tokenizer.ggml.")
        }
        if fields.get("model") != "gpt2":
            raise ValueError(f"its tokenizer is {fields.get('model')}, not byte-level BPE")
        pre = fields.get("pre", "default")
        if pre not in _SPLITS:
            raise ValueError(f"its pre-tokenizer {pre} is not implemented, only {list(_SPLITS)}")
        ids = {piece: i for i, piece in enumerate(fields["tokens"])}
        bpe: Any = tokenizers.Tokenizer.from_str(_described(ids, fields["merges"], pre))
        kinds = list(zip(fields["tokens"], fields.get("token_type", ()), strict=False))
        bpe.add_special_tokens([piece for piece, kind in kinds if kind in _UNPRINTED])
        bpe.add_tokens([piece for piece, kind in kinds if kind == gguf.TokenType.USER_DEFINED])
        if hasattr(bpe, "compile"):  # from tokenizers 1.0 on
            self._bpe = bpe.compile()
            self._step = self._bpe.decode_stream(skip_special_tokens=True).step
        else:
            decoders: Any = tokenizers.decoders
            self._bpe = bpe
            self._step = partial(decoders.DecodeStream(skip_special_tokens=True).step, bpe)

        self._before = (
            [fields["bos_token_id"]] if fields.get("add_bos_token", pre in _LLAMA3) else []
        )
        self._after = [fields["eos_token_id"]] if fields.get("add_eos_token") else []
        named = (fields.get(f"{end}_token_id") for end in ("eos", "eot", "eom"))
        self.ends = {*named, *map(ids.get, _ENDS)} - {None}

    def encode(self, text: str) -> list[int]:
        """A special token in the text, such as `<|im_start|>`, is one token."""
        return [*self._before, *self._bpe.encode(text).ids, *self._after]

    def decode(self, token: int) -> str:
        """The text that this token adds to those before it. Half a character waits for its rest."""
        return self._step(token) or ""
