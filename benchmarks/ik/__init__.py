"""ik_llama.cpp as a peer. Its libraries need a process that has loaded no other ggml."""
