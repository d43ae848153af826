"""Recipes: their sections, their TOML form, and the options that override them."""
