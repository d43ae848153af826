"""The serving core. It knows no transport, and runs on the event loop unless it says so."""
