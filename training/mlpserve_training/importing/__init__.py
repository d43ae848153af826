"""Making a bundle from a model that was trained elsewhere. `pipeline` has the steps."""
