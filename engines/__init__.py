"""Runs ONNX models on TensorRT or ONNX Runtime, behind typed NumPy wrappers."""
