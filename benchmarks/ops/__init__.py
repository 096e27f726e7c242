"""Times SIM0's ops beside ggml, PyTorch and NumPy: `python -m benchmarks.ops --help`."""

import os

# Before NumPy loads: idle BLAS threads stop spinning within the pause between contenders.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "24"
