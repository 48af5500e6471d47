"""Applications of the core, each imported on its own."""
