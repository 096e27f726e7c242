"""A package for each family of ops: its public functions, their rules and their references."""

FAMILIES = (
    *("elementwise", "reduction", "products", "attention", "recurrent"),
    *("indexing", "movement", "window", "training"),
)
