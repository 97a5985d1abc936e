"""The loss of a held-out row under a node's answer, and the sums from which a mean loss is worked out.

A row's loss is written as a * f + b * e + c. For a number, e is how far the row lies from the mean of the
node at which it ends, and f is its loss under that mean. For a class, both are 0 and c is the whole loss.
Rows that end at one node, with one class, then share a, b and c under any answer, so that the sums of e, f
and their products are all that need be kept of them.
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
# The sums that are kept of such rows. `w_e` is that of weight * e, and `w2_ef` that of weight**2 * e * f.
MOMENTS = {f"w_{name}": _w * _PRODUCTS[name] for name in "1ef"}
MOMENTS |= {f"w2_{name}": _w**2 * product for name, product in _PRODUCTS.items()}
COEFFICIENTS = ("a", "b", "c")

_a, _b, _c = map(pl.col, COEFFICIENTS)
_m, _n = ({name: pl.col(f"{prefix}_{name}") for name in _PRODUCTS} for prefix in ("w", "w2"))
# What a weighted mean loss and its standard error are made of, from MOMENTS and COEFFICIENTS.
TERMS = {
    "w": _m["1"],
    "w_loss": _a * _m["f"] + _b * _m["e"] + _c * _m["1"],
    "w2": _n["1"],
    "w2_loss": _a * _n["f"] + _b * _n["e"] + _c * _n["1"],
    "w2_loss2": _a * _a * _n["ff"]
    + _b * _b * _n["ee"]
    + _c * _c * _n["1"]
    + 2 * (_a * _b * _n["ef"] + _a * _c * _n["f"] + _b * _c * _n["e"]),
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

    def of_class(self, is_wrong: pl.Expr, share: pl.Expr, squares: pl.Expr) -> dict[str, pl.Expr]:
        """COEFFICIENTS, from the `share` given to a row's own class and the sum of all squared shares."""
        if self.name == "error":
            loss = is_wrong.cast(pl.Float64)
        elif self.name == "log_loss":
            loss = -share.clip(lower_bound=sys.float_info.epsilon).log()
        else:  # The Brier score of two classes is that of either one, as is usual, and so half their sum.
            loss = (1 - 2 * share + squares) / (2 if self.n_classes == 2 else 1)
        return {"a": pl.lit(0.0), "b": pl.lit(0.0), "c": loss}

    def between(self, value: pl.Expr, answer: pl.Expr, unit: float) -> pl.Expr:
        """The loss of a number under an answer, over the square of `unit`."""
        if self.name == "poisson":
            return poisson_deviance(value, answer) / unit / unit
        return ((value - answer) / unit) ** 2

    def of_number(self, origin: pl.Expr, answer: pl.Expr, unit: float) -> dict[str, pl.Expr]:
        """COEFFICIENTS, where e is measured from `origin` in this `unit`."""
        slope = 2 * (origin - answer)
        if self.name == "poisson":  # Both are 0 where a fold's training rows have no target above 0.
            slope = (origin / answer).log().fill_nan(0.0)
        return {"a": pl.lit(1.0), "b": slope / unit, "c": self.between(origin, answer, unit)}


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
