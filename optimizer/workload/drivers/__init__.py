"""The ways of running a model on its samples. A new way is one file."""
