"""The REST transport: decode, call the service, encode."""
