import sys
from pathlib import Path

from ggml_sim.cli import main

if __name__ == "__main__":
    # `python -m` looks in the current folder first, where there may be another `backend`.
    sys.path.insert(0, str(Path(__file__).parents[1]))
    sys.exit(main())
