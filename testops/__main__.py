"""`python -m testops`, and the `testops` command."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

from ggml_sim import __version__
from testops import cli


def _in_the_way() -> str | None:
    """Another `backend` that would be imported for ours: `python -m` looks in the current folder
    first."""
    found = PathFinder.find_spec("backend")
    if not found or not found.origin:  # a folder with no __init__.py yields to a package
        return None
    places = list(found.submodule_search_locations or [])
    ours = any(Path(place, "devices", "sim").is_dir() for place in places)
    return None if ours else next(iter(places), found.origin)


def main() -> int:
    if sys.argv[1:] == ["--version"]:
        print(f"testops {__version__}")
        return 0
    if obstacle := _in_the_way():
        print(
            f"testops: {obstacle} hides ggml-sim's own `backend` package: use the `testops` "
            "command, or `python -P -m testops`",
            file=sys.stderr,
        )
        return 2
    return cli.main(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
