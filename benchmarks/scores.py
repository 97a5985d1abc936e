"""Scores of a model's answers. scikit-learn's workers import this file, so it must not import polars."""

from typing import Any

import numpy as np


def log_loss(is_class: np.ndarray, proba: np.ndarray) -> float:
    return float(-np.log((proba * is_class).sum(axis=1).clip(np.finfo(float).eps)).mean())


def minus_log_loss(model: Any, matrix: np.ndarray, y: np.ndarray) -> float:
    """scikit-learn's own scorer fails on a fold that has a class which its training rows lack."""
    return -log_loss(y[:, None] == model.classes_, model.predict_proba(matrix))
