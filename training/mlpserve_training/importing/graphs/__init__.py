"""Inspecting and rewriting an imported ONNX graph, until it takes what the engine sends."""
