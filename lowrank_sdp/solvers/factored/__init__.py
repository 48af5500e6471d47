"""Engines that work on a thin factor R of X = R·Rᴴ (Burer and Monteiro, 2003)."""
