"""The loss of a held-out row under a node's answer, and the sums from which a mean loss is worked out.

A row's loss is written as a * e**2 + b * e + c. For a number, e is how far the row lies from the mean of the
node at which it ends. For a class, e is 0 and c is the whole loss. Rows that end at one node, with one class,
then share a, b and c under any answer, so that the sums of the powers of e are all that need be kept of them.
"""

import sys
from dataclasses import dataclass
from typing import Literal

import polars as pl

from pltree.nodes.model import Model

MetricName = Literal["error", "brier", "log_loss", "squared_error"]

_w, _e = pl.col("weight"), pl.col("e")
MOMENTS = {f"w_e{k}": _w * _e**k for k in range(3)} | {f"w2_e{k}": _w**2 * _e**k for k in range(5)}
COEFFICIENTS = ("a", "b", "c")

_a, _b, _c = map(pl.col, COEFFICIENTS)
_m, _n = ([pl.col(name) for name in MOMENTS if name.startswith(prefix)] for prefix in ("w_", "w2_"))
# What a weighted mean loss and its standard error are made of, from MOMENTS and COEFFICIENTS.
TERMS = {
    "w": _m[0],
    "w_loss": _a * _m[2] + _b * _m[1] + _c * _m[0],
    "w2": _n[0],
    "w2_loss": _a * _n[2] + _b * _n[1] + _c * _n[0],
    "w2_loss2": _a * _a * _n[4]
    + 2 * _a * _b * _n[3]
    + (_b * _b + 2 * _a * _c) * _n[2]
    + 2 * _b * _c * _n[1]
    + _c * _c * _n[0],
}


@dataclass(frozen=True)
class Metric:
    name: MetricName
    n_classes: int

    @classmethod
    def of(cls, model: Model, name: MetricName | None) -> "Metric":
        if model.info.classes is None:
            return cls("squared_error", 0)
        return cls(name or "error", len(model.info.classes))

    def of_class(self, is_wrong: pl.Expr, share: pl.Expr, squares: pl.Expr) -> dict[str, pl.Expr]:
        """COEFFICIENTS, from the `share` given to a row's own class and the sum of all squared shares."""
        if self.name == "error":
            loss = is_wrong.cast(pl.Float64)
        elif self.name == "log_loss":
            loss = -share.clip(lower_bound=sys.float_info.epsilon).log()
        else:  # The Brier score of two classes is that of either one, as is usual, and so half their sum.
            loss = (1 - 2 * share + squares) / (2 if self.n_classes == 2 else 1)
        return {"a": pl.lit(0.0), "b": pl.lit(0.0), "c": loss}

    def of_number(self, origin: pl.Expr, answer: pl.Expr) -> dict[str, pl.Expr]:
        """COEFFICIENTS of the squared error, where e is measured from `origin`."""
        return {"a": pl.lit(1.0), "b": 2 * (origin - answer), "c": (origin - answer) ** 2}


def mean_loss(terms: pl.DataFrame, *, rows_are_related: bool) -> pl.DataFrame:
    """`error` and `standard_error` by step, from each fold's TERMS at each `step`.

    Rows of one group, or of one time, may err together. The folds then differ by more than independent rows
    would, so the standard error is at least what those differences give.
    """
    total, w, w_loss = {name: pl.sum(name) for name in TERMS}, pl.col("w"), pl.col("w_loss")
    error = total["w_loss"] / total["w"]
    spread = (total["w2_loss2"] - 2 * error * total["w2_loss"] + error**2 * total["w2"]).clip(lower_bound=0)
    if rows_are_related:
        n_folds = (w > 0).sum().cast(pl.Float64)
        of_folds = ((w_loss - error * w) ** 2).sum() * n_folds / (n_folds - 1).clip(lower_bound=1)
        spread = pl.max_horizontal(spread, of_folds)
    by_step = terms.group_by("step").agg(error=error, standard_error=spread.sqrt() / total["w"])
    return by_step.sort("step").drop("step").fill_nan(None)
