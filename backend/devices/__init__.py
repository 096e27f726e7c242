"""The built-in backends. They import the ops, and never each other."""
