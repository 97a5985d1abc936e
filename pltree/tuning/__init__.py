"""Choosing the size of a tree by cross-validation."""
