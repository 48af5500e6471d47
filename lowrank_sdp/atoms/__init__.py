"""Atomic sets and the solvers that work on any of them."""
