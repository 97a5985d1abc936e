"""Fitted models: their tables, how they answer, counting rows at their nodes, and their files."""
