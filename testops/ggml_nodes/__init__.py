"""ggml's own nodes as cases: those of an exported graph, and those that a program runs."""
