"""The loss of a held-out row under a node's answer, and the sums from which a mean loss is worked out.

Each row must be scored under the answer of every node on its path, since any of them may become its leaf. To
do that without keeping the rows, a loss is split into what depends on the row and what depends on the answer:

    loss = a * f + b * e + c

For a numeric target y, let m be the mean of the node at which the row ends. Then e is y - m, and f is the
row's loss under m. The squared error under an answer p, for example, is

    (y - p)**2 = 1 * (y - m)**2 + 2 * (m - p) * (y - m) + (m - p)**2

For a class, e and f are 0 and c is the whole loss. Either way, rows of one class that end at one node share
the COEFFICIENTS a, b and c under any answer. So only their MOMENTS, the sums of e, f and their products, are
kept. The two together give the LOSS_SUMS, and those give the mean loss and its standard error.
"""

import sys
from dataclasses import dataclass
from typing import Literal

import polars as pl

from pltree.measures import poisson_deviance
from pltree.model.nodes import NodeTable

MetricName = Literal["error", "brier", "log_loss", "squared_error", "poisson"]

_w, _e, _f = pl.col("weight"), pl.col("e"), pl.col("f")
_PRODUCTS = {"1": pl.lit(1.0), "e": _e, "f": _f, "ee": _e * _e, "ef": _e * _f, "ff": _f * _f}
# Each is a sum over rows. `w_e` is that of weight * e, and `w2_ef` that of weight**2 * e * f.
MOMENTS = {f"w_{name}": _w * _PRODUCTS[name] for name in "1ef"}
MOMENTS |= {f"w2_{name}": _w**2 * product for name, product in _PRODUCTS.items()}
MOMENTS_OF_CLASSES = ("w_1", "w2_1")  # The others are 0.
COEFFICIENTS = ("a", "b", "c")

_a, _b, _c = map(pl.col, COEFFICIENTS)
_by_w, _by_w2 = ({name: pl.col(f"{prefix}_{name}") for name in _PRODUCTS} for prefix in ("w", "w2"))
# Each is a sum over rows. `w_loss` is that of weight * loss, and `w2_loss2` that of weight**2 * loss**2.
LOSS_SUMS = {
    "w": _by_w["1"],
    "w_loss": _a * _by_w["f"] + _b * _by_w["e"] + _c * _by_w["1"],
    "w2": _by_w2["1"],
    "w2_loss": _a * _by_w2["f"] + _b * _by_w2["e"] + _c * _by_w2["1"],
    "w2_loss2": _a * _a * _by_w2["ff"]
    + _b * _b * _by_w2["ee"]
    + _c * _c * _by_w2["1"]
    + 2 * (_a * _b * _by_w2["ef"] + _a * _c * _by_w2["f"] + _b * _c * _by_w2["e"]),
}


@dataclass(frozen=True)
class Metric:
    name: MetricName
    n_classes: int

    @classmethod
    def of(cls, model: NodeTable, name: MetricName | None) -> "Metric":
        if model.info.classes is None:
            return cls("poisson" if model.info.impurity == "poisson" else "squared_error", 0)
        return cls(name or "brier", len(model.info.classes))

    def class_coefficients(self, is_wrong: pl.Expr, share: pl.Expr, squares: pl.Expr) -> dict[str, pl.Expr]:
        """The COEFFICIENTS of an answer, from its `share` for a row's class and its sum of squared shares."""
        if self.name == "error":
            loss = is_wrong.cast(pl.Float64)
        elif self.name == "log_loss":
            loss = -share.clip(lower_bound=sys.float_info.epsilon).log()
        else:  # The Brier score of two classes is that of either one, as is usual, and so half their sum.
            loss = (1 - 2 * share + squares) / (2 if self.n_classes == 2 else 1)
        return {"a": pl.lit(0.0), "b": pl.lit(0.0), "c": loss}

    def loss_of_number(self, value: pl.Expr, answer: pl.Expr, unit: float) -> pl.Expr:
        """The loss of a target `value` under an answer, divided by the square of `unit`."""
        if self.name == "poisson":
            return poisson_deviance(value, answer) / unit / unit
        return ((value - answer) / unit) ** 2

    def number_coefficients(self, mean: pl.Expr, answer: pl.Expr, unit: float) -> dict[str, pl.Expr]:
        """The COEFFICIENTS of an `answer`, for rows whose e is measured from `mean` in this `unit`."""
        slope = 2 * (mean - answer)
        if self.name == "poisson":  # Both are 0 where a fold's training rows have no target above 0.
            slope = (mean / answer).log().fill_nan(0.0)
        return {"a": pl.lit(1.0), "b": slope / unit, "c": self.loss_of_number(mean, answer, unit)}


def mean_loss(sums: pl.DataFrame, *, rows_are_related: bool) -> pl.DataFrame:
    """`error` and `standard_error` by step, from each fold's LOSS_SUMS at each `step`.

    Rows of one group, or of one time, may err together. The folds then differ by more than independent rows
    would, so the standard error is at least what those differences give.
    """
    total, w, w_loss = {name: pl.sum(name) for name in LOSS_SUMS}, pl.col("w"), pl.col("w_loss")
    error = total["w_loss"] / total["w"]
    spread = (total["w2_loss2"] - 2 * error * total["w2_loss"] + error**2 * total["w2"]).clip(lower_bound=0)
    if rows_are_related:
        n_folds = (w > 0).sum().cast(pl.Float64)
        of_folds = ((w_loss - error * w) ** 2).sum() * n_folds / (n_folds - 1).clip(lower_bound=1)
        spread = pl.max_horizontal(spread, of_folds)
    by_step = sums.group_by("step").agg(error=error, standard_error=spread.sqrt() / total["w"])
    return by_step.sort("step").drop("step").fill_nan(None)
