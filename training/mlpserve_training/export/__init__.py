"""Writing and verifying the SavedModel and the ONNX graph."""
