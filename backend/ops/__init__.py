"""One file for each family of ops: its public functions, its rules and its reference."""
