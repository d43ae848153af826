"""The training loop, and the two ways to use it: the default ensemble, or one network."""
