"""Running, reading, folding, cutting and editing ONNX. All but `session` need the tools extra."""
