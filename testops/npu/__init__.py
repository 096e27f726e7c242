"""For NPU authors: tile plans, PyPTO's case files and golden folders."""
