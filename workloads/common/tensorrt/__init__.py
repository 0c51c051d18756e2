"""Finds TensorRT, builds engines from ONNX files, and runs them on torch's tensors."""
