"""How each kind of workload is run and scored, in plain ONNX Runtime and NumPy."""
