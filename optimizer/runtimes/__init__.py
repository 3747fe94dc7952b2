"""The runtimes of the targets other than `cpu`, and what stands in for one that is missing."""
