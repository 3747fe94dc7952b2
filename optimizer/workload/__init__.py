"""What is optimized: a model, how it is driven, its samples, and the cases to time."""
