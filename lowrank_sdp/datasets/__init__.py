"""Generators of the papers' experiments, and loaders."""
