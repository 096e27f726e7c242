"""`testops model`: checks a backend on the graphs of a real program, with their real data."""
