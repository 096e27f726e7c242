"""Tests and times tensor backends, as ggml's test-backend-ops does.

Nothing is imported here: the command line sizes the BLAS thread pool before NumPy loads.
"""
