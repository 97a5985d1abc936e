"""Judging and explaining a model: scores, gains, stability, importance and contributions."""
