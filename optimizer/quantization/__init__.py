"""The quantization plan, what recovers accuracy, and the writer of Q/DQ graphs."""
