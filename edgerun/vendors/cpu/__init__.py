"""ONNX files on the CPU."""
