"""Following the models folder: which versions are loaded, and which take traffic."""
