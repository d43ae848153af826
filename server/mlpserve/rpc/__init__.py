"""The gRPC transport: decode, call the service, encode."""
