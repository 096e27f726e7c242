"""The byte-level BPE tokenizer that a GGUF file describes. Words split as SmolLM2's do."""

import itertools
import re

import gguf

WORD = re.compile(r"'(?:[stmd]|re|ve|ll)| ?[^\W\d_]+| ?(?:[^\s\w]|_)+|\s+(?!\S)|\s+|\d")

# In the vocabulary a printable byte stands for itself, and the others for U+0100 onwards.
_PRINTABLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
_BYTE_OF |= {chr(256 + i): byte for i, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))}
_LETTER_OF = {byte: letter for letter, byte in _BYTE_OF.items()}


class Tokenizer:
    def __init__(self, file: gguf.GGUFReader) -> None:
        fields = {
            name.removeprefix("tokenizer.ggml."): field.contents()
            for name, field in file.fields.items()
            if name.startswith("tokenizer.ggml.")
        }
        if fields.get("model") != "gpt2":
            raise ValueError(f"its tokenizer is {fields.get('model')}, not byte-level BPE")
        self.pieces: list[str] = fields["tokens"]
        self.ids = {piece: i for i, piece in enumerate(self.pieces)}
        self.ranks = {tuple(merge.split(" ")): i for i, merge in enumerate(fields["merges"])}
        self.start = [fields["bos_token_id"]] if fields.get("add_bos_token") else []
        self.end = fields.get("eos_token_id")

    def _merged(self, word: str) -> list[str]:
        parts = [_LETTER_OF[byte] for byte in word.encode()]
        while merges := [
            (self.ranks[pair], i)
            for i, pair in enumerate(itertools.pairwise(parts))
            if pair in self.ranks
        ]:
            _, i = min(merges)
            parts[i : i + 2] = [parts[i] + parts[i + 1]]
        return parts

    def encode(self, text: str) -> list[int]:
        words = [word for part in re.split(r"(\d)", text) for word in WORD.findall(part)]
        return self.start + [self.ids[part] for word in words for part in self._merged(word)]

    def decode(self, token: int) -> bytes:
        letters = self.pieces[token]
        return b"".join(bytes([_BYTE_OF[c]]) if c in _BYTE_OF else c.encode() for c in letters)
