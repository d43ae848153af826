"""Each format's file to an ONNX graph. All but `from_onnx` load TensorFlow."""
