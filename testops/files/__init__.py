"""The files that users give and keep: case lists and repro bundles."""
