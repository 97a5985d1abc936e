"""The objective of gradient boosting: a loss to second order, from each row's gradient and hessian.

A row's `y` is its gradient, with the sign that lowers the loss, and its `w` is its hessian. Both are integers
already: under each root they add up, in size, to about ROOT_SUM. A leaf's best step is s / (w + l2), where
`s` and `w` are their sums, and it lowers twice the loss by s ** 2 / (w + l2).
"""

from dataclasses import dataclass

import polars as pl

from pltree.engine.category_penalty import by_share_of_gain
from pltree.engine.objectives.base import NO_CLASSES, Objective, Side, Summary
from pltree.engine.rows import NodeRows, Rows
from pltree.engine.run_expressions import at_end, previous
from pltree.engine.steps import Steps
from pltree.measures import Column, squared_error
from pltree.runtime.fixed_point import from_halves, sum_in_halves
from pltree.runtime.kernels import Columns, add_columns, frame_of, larger

ROOT_SUM = 2.0**46  # Fine enough for billions of rows, with room in an Int64 for a sample's heavier ones.

_UNIT_OF_SQUARES = ROOT_SUM * ROOT_SUM / 2**20  # In it, the squares of all rows add up to 2**20 at most.
_LEAST_COST = 1e-4  # Gains are divided by a node's cost, so that is at least this share of n * q / w.


def loss_removed(s: Column, w: Column, l2: Column) -> Column:
    """What one step removes from the loss of some rows: their squared error about 0, less that about it."""
    return -squared_error(w.cast(pl.Float64) + l2, s.cast(pl.Float64), 0.0)


@dataclass(frozen=True)
class Newton(Objective):
    """Each node needs `l2` in its state, in the unit of `w`. Its features must be in final bins."""

    n_classes: int | None = 1

    is_numeric = has_root_scale = True
    has_bounds = False
    node_columns = ("l2",)

    def summarize(self, rows: Rows) -> Summary:
        """The `node_cost` is the number of rows times what one cut gains by chance.

        The category penalty assumes that. For squared error it is the usual cost.
        """
        sums = rows.reduce(_sums, add_columns)
        n, w, s = (sums[name].cast(pl.Float64) for name in "nws")
        q = from_halves(sums) * _UNIT_OF_SQUARES
        cost = larger(n * q - s * s, n * q * _LEAST_COST) / w
        summary = {
            "n_rows": sums["n"],
            "weight": w,
            "impurity": cost / w,
            "is_pure": q == 0,
            "mean": s / w,
            "node_cost": cost,
        }
        return Summary(frame_of(summary), NO_CLASSES)

    def charge_categories(self) -> Steps:
        run, ends_run, no_l2 = pl.col("run"), pl.col("ends_run"), pl.lit(0.0)
        s, w = (pl.col(f"left_{name}") - previous(pl.col(f"left_{name}"), 0, ends_run) for name in "sw")
        of_whole = at_end(loss_removed(pl.col("left_s"), pl.col("left_w"), no_l2), run, ends_run)
        between = pl.col("of_category").sum().over(run) - of_whole
        return (
            Steps()
            .with_columns(own_s=s, own_w=w)
            .with_columns(of_category=loss_removed(pl.col("own_s"), pl.col("own_w"), no_l2))
            .with_columns(gain_of_all=between / pl.col("node_cost"))
            .with_columns(n_charged=by_share_of_gain(*map(pl.col, ("n_categories", "gain", "gain_of_all"))))
        )

    def cost(self, side: Side) -> pl.Expr:
        return -loss_removed(pl.col(f"{side}_s"), pl.col(f"{side}_w"), pl.col("l2"))


def _sums(rows: NodeRows) -> Columns:
    runs, y = rows.runs, rows.columns["y"]
    sums = {"n": runs.sizes.cast(pl.Int64), **runs.sums({"w": rows.columns["w"], "s": y})}
    real = y.cast(pl.Float64)
    return sums | sum_in_halves(runs, real * real * (1 / _UNIT_OF_SQUARES))
