"""Statistics of a model's activations, gathered one sample at a time, and ranges from them."""
