"""The fused INT8 kernel for CUDA. docs/cuda.md describes it.

Only nodes.py may need more than NumPy and CuPy: `.ci/check-cuda` runs the rest from a checkout
that is not installed.
"""
