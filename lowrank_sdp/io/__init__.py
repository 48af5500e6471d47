"""Files: SDPA problems, tables, TIFF stacks and saved results."""
