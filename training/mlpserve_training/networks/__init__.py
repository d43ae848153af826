"""The networks and their layers, from the encoded input to the answers."""
