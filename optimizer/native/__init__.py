"""Lowers Q/DQ graphs to our own fused INT8 kernels, and verifies them."""
