"""Reading, editing and saving ONNX graphs: what fusion, quantization and lowering share."""
