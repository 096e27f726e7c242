"""Models with random weights, of every architecture that the installed llama.cpp can build."""
