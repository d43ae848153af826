"""The gRPC interface: its `.proto` file, and stubs that `proto/generate.py` makes from it."""

SERVICE = "inference.GRPCInferenceService"
