"""The output formats of `--output`."""
