"""The soak test: a real server under mixed load, with every reply checked."""
