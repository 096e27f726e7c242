"""SIM0 in the ggml programs that you already have: the plugin, and the `ggml-sim` command."""
