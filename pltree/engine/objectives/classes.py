"""Gini impurity and entropy.

Both come from a sum over the classes of one *term*: a square, or x log x. A count holds one class, and so
changes one term as it crosses a cut. The sum of terms is therefore a running sum of those changes, and a
sweep costs the same for two classes as for thousands.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from math import log, sqrt

import polars as pl

from pltree.engine.accelerations.dense_counting import add_up, count_by_key
from pltree.engine.objectives.base import Objective, Side, Summary, before_bin, in_bin, most_gain_in_band
from pltree.engine.rows import NodeRows, Rows
from pltree.engine.sweep import is_last, run_ids, run_total, running_sums
from pltree.measures import Column, entropy_cost, entropy_of_weights, gini_cost, gini_of_weights, x_log_x
from pltree.runtime.kernels import positions
from pltree.runtime.keys import pack, unpack
from pltree.runtime.runs import Runs

_BIT = 2.0**57  # Entropy's terms in fixed point. A node has at most 16 bits, so their sum fits in Int64.
_LARGEST_TO_SQUARE = 2**31
_LEAST_VARIANCE = 2.0**-50  # Below this, a variance worked out from the impurity may be only rounding.

_w, _total_w = pl.col("w"), pl.col("total_w")
_so_far, _to_come = pl.col("so_far"), pl.col("to_come")


@dataclass(frozen=True)
class Classes(Objective):
    @abstractmethod
    def term(self, weight: Column, total: Column) -> Column:
        """One class's term, as an integer. `total` is the weight of the node."""

    @abstractmethod
    def cost_of_terms(self, weight: Column, terms: Column, total: Column) -> Column: ...

    @abstractmethod
    def impurity(self, weights: pl.Series, nodes: Runs) -> pl.Series:
        """Of each node, from the weights of its classes."""

    @abstractmethod
    def impurity_of_weights(self, weights: pl.Expr) -> pl.Expr:
        """The same for one node in a plan."""

    def summarize(self, rows: Rows) -> Summary:
        assert self.n_classes is not None
        sizes = rows.n_nodes, self.n_classes
        counts = rows.reduce(partial(_count_classes, sizes, rows.accelerates("dense_counting")), add_up)
        counts = counts if counts["key"].is_sorted() else counts.sort("key")
        node, label = unpack(counts["key"], sizes)
        weight = counts["w"] if rows.is_weighted else counts["n"].cast(pl.Float64)
        return self.summary_of(
            pl.DataFrame({"node": node, "label": label, "n": counts["n"], "weight": weight})
        )

    def summary_of(self, classes: pl.DataFrame) -> Summary:
        """The summary of the nodes that have these CLASSES."""
        nodes, weight = Runs.of_equal(classes["node"]), classes["weight"]
        summary = {
            "n_rows": nodes.sum(classes["n"]),
            "weight": nodes.sum(weight),
            "impurity": self.impurity(weight, nodes),
            "is_pure": nodes.sizes == 1,
        }
        if not self.is_variance:
            summary["top_weight"] = nodes.max(weight)
        else:
            last = nodes.ends - 1
            summary["mean"] = weight[last] / summary["weight"] * classes["label"][last].cast(pl.Float64)
            summary["spread"] = (summary["impurity"] / 2 + _LEAST_VARIANCE).sqrt()
        return Summary(pl.DataFrame(summary), classes)

    def prepare(self, counts: pl.LazyFrame) -> pl.LazyFrame:
        """Adds the weight of each count's own class in its run: `so_far`, with itself, and `to_come`."""
        by_class, label, run = pl.col("by_class"), pl.col("sorted_label"), pl.col("sorted_run")
        sums = running_sums(_w.gather(by_class).cum_sum(), pl.col("class_run"), pl.col("ends_class_run"))
        return (
            counts.with_columns(by_class=pl.arg_sort_by("label", maintain_order=True))
            .with_columns(
                sorted_label=pl.col("label").gather(by_class), sorted_run=pl.col("run").gather(by_class)
            )
            .with_columns(class_run=run_ids(label, run), ends_class_run=is_last(label, run))
            .with_columns(so_far=sums[0], to_come=sums[1], back=by_class.arg_sort())
            .with_columns(pl.col("so_far", "to_come").gather(pl.col("back")))
            .with_columns(
                left_change=self.term(_so_far, _total_w) - self.term(_so_far - _w, _total_w),
                right_change=self.term(_to_come + _w, _total_w) - self.term(_to_come, _total_w),
            )
        )

    def left_sums(self) -> dict[str, pl.Expr]:
        return {"terms": pl.col("left_change")}

    def right_sums(self) -> dict[str, pl.Expr]:
        return {"terms": pl.col("right_change")}

    def cost(self, side: Side) -> pl.Expr:
        return self.cost_of_terms(pl.col(f"{side}_w"), pl.col(f"{side}_terms"), _total_w)


@dataclass(frozen=True)
class Gini(Classes):
    is_wide: bool = True  # Whether the squares of the weights need 128 bits.

    @classmethod
    def of(cls, rows: Rows) -> "Gini":
        return cls(rows.n_classes, rows.is_weighted or rows.dataset.n_rows > _LARGEST_TO_SQUARE)

    @property
    def is_variance(self) -> bool:
        """The Gini impurity of two classes is twice the variance of their labels 0 and 1."""
        return self.n_classes == 2

    def term(self, weight: Column, total: Column) -> Column:
        weight = weight.cast(pl.Int128) if self.is_wide else weight
        return weight * weight

    def cost_of_terms(self, weight: Column, terms: Column, total: Column) -> Column:
        return gini_cost(weight.cast(pl.Int128) if self.is_wide else weight, terms)

    def impurity(self, weights: pl.Series, nodes: Runs) -> pl.Series:
        shares = weights / nodes.spread(nodes.sum(weights))
        return gini_cost(_ones(nodes), nodes.sum(shares * shares))

    def impurity_of_weights(self, weights: pl.Expr) -> pl.Expr:
        return gini_of_weights(weights)

    def bound_sums(self) -> dict[str, pl.Expr]:
        return {"squares": self.term(_w, _total_w)}

    def most_gain(self) -> pl.Expr:
        weight = in_bin("w")
        cost = gini_cost(weight, in_bin("squares")).abs() + 1e-13 * weight  # Rounded up.
        return most_gain_in_band(pl.min_horizontal(cost / sqrt(2), (weight * cost).sqrt() / 2))


@dataclass(frozen=True)
class Entropy(Classes):
    @classmethod
    def of(cls, rows: Rows) -> "Entropy":
        return cls(rows.n_classes)

    def term(self, weight: Column, total: Column) -> Column:
        return (x_log_x(weight.cast(pl.Float64) / total) * _BIT).cast(pl.Int64)

    def cost_of_terms(self, weight: Column, terms: Column, total: Column) -> Column:
        return entropy_cost(weight.cast(pl.Float64) / total, terms.cast(pl.Float64) / _BIT) * total

    def impurity(self, weights: pl.Series, nodes: Runs) -> pl.Series:
        shares = weights / nodes.spread(nodes.sum(weights))
        return entropy_cost(_ones(nodes), nodes.sum(x_log_x(shares)))

    def impurity_of_weights(self, weights: pl.Expr) -> pl.Expr:
        return entropy_of_weights(weights)

    def bound_sums(self) -> dict[str, pl.Expr]:
        """The most that each class of a bin can save by crossing the cut, as `most_gain` explains."""
        ends_bin = pl.col("ends_value")
        bin_id = ends_bin.shift(fill_value=False).cum_sum()
        so_far, to_come = running_sums(_w.cum_sum(), pl.col("run"), pl.col("ends_run"))
        left_w, right_w = (side.filter(ends_bin).gather(bin_id) for side in (so_far, to_come))
        half = run_total(_w, bin_id, ends_bin) / 2
        slope = ((left_w - half) / (right_w + half)).log(2)
        change = (pl.col("left_change") - pl.col("right_change")).cast(pl.Float64)
        return {"saving": (change - slope * _w / _total_w * _BIT).clip(0.0).cast(pl.Int64) + 64}

    def most_gain(self) -> pl.Expr:
        """The cost of a cut is x log x of each side's weight, which is convex, less that of each class.

        With the convex part replaced by its tangent at the middle of the bin, the classes are independent,
        and each does best by crossing the cut wholly or not at all.
        """
        half = in_bin("w") / 2 / _total_w
        left, right = pl.col("left_share") - half, pl.col("right_share") + half
        tangent_at_start = x_log_x(left) + x_log_x(right) - half * (left.log() - right.log()) / log(2)
        left_terms = before_bin(pl.col("left_terms"))
        is_start = pl.col("ends_run").shift(fill_value=True)
        whole_terms = pl.col("left_terms").filter("ends_run").gather(pl.col("run"))
        right_terms = pl.when(is_start).then(whole_terms).otherwise(pl.col("right_terms").shift())
        least = tangent_at_start - ((left_terms + right_terms).cast(pl.Float64) + in_bin("saving")) / _BIT
        return pl.col("whole_cost") - (least - 1e-14) * _total_w


def _ones(nodes: Runs) -> pl.Series:
    return pl.Series([1.0]).new_from_index(0, nodes.count)


def _count_classes(sizes: tuple[int, int], is_dense: bool, rows: NodeRows) -> pl.DataFrame:
    keys = pack([rows.runs.spread(positions(rows.runs.count)), rows.columns["y"]], sizes)
    weights = {"w": rows.columns["w"]} if "w" in rows.columns else {}
    return count_by_key(keys, weights, is_dense=is_dense)
