"""Trained models on disk: the manifest, the models folder, and which version is live."""
