"""Presolve, the engines, and the choice among them."""
