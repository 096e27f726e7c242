"""Times whole models on SIM0, beside llama.cpp and ik_llama.cpp."""
