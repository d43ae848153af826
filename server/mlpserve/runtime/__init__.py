"""Processes, ports and signals: where the service and its transports are wired together."""
