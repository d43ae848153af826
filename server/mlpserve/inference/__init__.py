"""Running a bundle in onnxruntime, on the CPU or a GPU."""
