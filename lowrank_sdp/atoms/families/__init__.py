"""The built-in families of atoms."""
