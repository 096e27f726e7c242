"""Writing the model files that the benchmarks run."""

from collections.abc import Callable
from pathlib import Path

import gguf


def save(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make_once(path: Path, write: Callable[[Path], None]) -> Path:
    """Has `write` make the file, unless it exists. An interrupted one never takes its name."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        write(partial)
        partial.rename(path)
    return path
