"""Our ops, each with its body, its match and how it is verified."""
