"""Gini impurity and entropy.

Both come from a sum over the classes of one *term*: a square, or x log x. A count holds one class, and so
changes one term as it crosses a cut. The sum of terms is therefore a running sum of those changes, and a
sweep costs the same for two classes as for thousands.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import ClassVar, Literal

import polars as pl

from pltree.engine.accelerations.dense_counting import count_all_shards, count_by_key
from pltree.engine.category_penalty import within_two_branches
from pltree.engine.objectives.base import Bound, Objective, Side, Summary, most_removed_in_band
from pltree.engine.rows import NodeRows, Rows
from pltree.engine.run_expressions import (
    at_end,
    is_last,
    previous,
    run_ids,
    run_total,
    sum_so_far,
    sum_to_come,
)
from pltree.engine.steps import Steps
from pltree.measures import (
    Column,
    entropy_cost,
    entropy_of_weights,
    gini_cost,
    gini_of_weights,
    squared_error,
    x_log_x,
)
from pltree.runtime.kernels import frame_of, inverse, joined, keep_rows, positions, repeated
from pltree.runtime.keys import pack, unpack
from pltree.runtime.runs import Runs

# Entropy's terms are in fixed point. A node's entropy is at most 16 bits, so their sum fits in Int64.
ONE_BIT = 2.0**57
_LARGEST_TO_SQUARE = 2**31
_LEAST_VARIANCE = 2.0**-50  # Below this, a variance worked out from the impurity may be only rounding.

_w, _total_w = pl.col("w"), pl.col("total_w")
_run, _ends_run = pl.col("run"), pl.col("ends_run")


@dataclass(frozen=True)
class Classes(Objective):
    criterion: ClassVar[str]

    @abstractmethod
    def term(self, weight: Column, total: Column) -> Column:
        """One class's term, as an integer. `total` is the weight of the node."""

    @abstractmethod
    def cost_of_terms(self, weight: Column, terms: Column, total: Column) -> Column: ...

    @abstractmethod
    def impurity(self, shares: pl.Series, nodes: Runs) -> pl.Series:
        """Of each node, from its classes' shares of its weight."""

    @abstractmethod
    def impurity_of_weights(self, weights: pl.Expr) -> pl.Expr:
        """The same for one node in a plan."""

    def summarize(self, rows: Rows) -> Summary:
        assert self.n_classes is not None
        sizes = rows.n_nodes, self.n_classes
        counts = count_all_shards(rows, partial(_count_classes, sizes))
        node, label = unpack(counts["key"], sizes)
        weight = counts["w"] if rows.is_weighted else counts["n"].cast(pl.Float64)
        return self.summary_of(frame_of({"node": node, "label": label, "n": counts["n"], "weight": weight}))

    def summary_of(self, classes: pl.DataFrame) -> Summary:
        """The summary of the nodes that have these CLASSES."""
        nodes, weight = Runs.of_equal(classes["node"]), classes["weight"]
        total = nodes.sum(weight)
        summary = {
            "n_rows": nodes.sum(classes["n"]),
            "weight": total,
            "impurity": self.impurity(weight / nodes.spread(total), nodes),
            "is_pure": nodes.sizes == 1,
        }
        if not self.is_variance:
            summary["top_weight"] = nodes.max(weight)
        else:
            last = nodes.ends - 1
            summary["mean"] = weight[last] / total * classes["label"][last].cast(pl.Float64)
            summary["spread"] = (summary["impurity"] / 2 + _LEAST_VARIANCE).sqrt()
        return Summary(frame_of(summary), classes)

    def prepare(self) -> Steps:
        """Add the `left_change` and `right_change` that each count makes to its class's term as it crosses.

        They are worked out in order of class, where the counts of one class in one run are adjacent.
        """
        by_class, run, ends_run = (pl.col(name) for name in ("by_class", "class_run", "ends_class_run"))
        weight, left, right = pl.col("class_w"), pl.col("left_term"), pl.col("right_term")
        changes = {
            "left_change": left - previous(left, 0, ends_run),
            "right_change": previous(right, at_end(left, run, ends_run), ends_run) - right,
        }
        total, back = pl.col("class_total"), pl.col("back")
        return (
            Steps()
            .with_nodes(*self.node_columns)
            .with_columns(by_class=pl.arg_sort_by("label", maintain_order=True, multithreaded=False))
            .with_columns(
                class_run=run_ids(pl.col("label").gather(by_class), _run.gather(by_class)),
                class_w=_w.gather(by_class).cum_sum(),
                class_total=_total_w.gather(by_class) if self.node_columns else pl.lit(1.0),
                back=by_class.arg_sort(),
            )
            .with_columns(ends_class_run=is_last(run))
            .with_columns(
                so_far=sum_so_far(weight, run, ends_run), to_come=sum_to_come(weight, run, ends_run)
            )
            .with_columns(
                left_term=self.term(pl.col("so_far"), total), right_term=self.term(pl.col("to_come"), total)
            )
            .with_columns(**{name: change.gather(back) for name, change in changes.items()})
        )

    def sums(self) -> dict[str, pl.Expr]:
        return {"left_terms": pl.col("left_change"), "right_terms": pl.col("right_change")}

    def cost(self, side: Side) -> pl.Expr:
        return self.cost_of_terms(pl.col(f"{side}_w"), pl.col(f"{side}_terms"), _total_w)

    def charged_categories(self, n_categories: Column, of_node: Callable[[str], Column]) -> Column:
        if self.n_classes == 2:
            return n_categories
        return within_two_branches(n_categories, of_node("impurity"), of_node("top_share"), self.criterion)

    def charge_categories(self) -> Steps:
        reads = Steps() if self.n_classes == 2 else Steps().with_nodes("impurity", "top_share")
        return reads.then(super().charge_categories())

    def most_removed_by_categories(
        self, counts: pl.DataFrame, categories: Runs, tables: Runs, of_node: Callable[[str], pl.Series]
    ) -> pl.Series:
        w, total = counts["w"], tables.spread(of_node("total_w"))
        terms = categories.sum(self.term(w, categories.spread(total) if self.node_columns else total))
        return of_node("node_cost") - tables.sum(self.cost_of_terms(categories.sum(w), terms, total))


@dataclass(frozen=True)
class Gini(Classes):
    is_wide: bool = True  # Whether the squares of the weights need 128 bits.

    criterion = "gini"

    @staticmethod
    def of(rows: Rows) -> "Gini":
        kind = TwoClassGini if rows.n_classes == 2 else Gini
        return kind(rows.n_classes, rows.is_weighted or rows.dataset.n_rows > _LARGEST_TO_SQUARE)

    def term(self, weight: Column, total: Column) -> Column:
        weight = weight.cast(pl.Int128) if self.is_wide else weight
        return weight * weight

    def cost_of_terms(self, weight: Column, terms: Column, total: Column) -> Column:
        return gini_cost(weight.cast(pl.Int128) if self.is_wide else weight, terms)

    def impurity(self, shares: pl.Series, nodes: Runs) -> pl.Series:
        return gini_cost(_ones(nodes), nodes.sum(shares * shares))

    def impurity_of_weights(self, weights: pl.Expr) -> pl.Expr:
        return gini_of_weights(weights)

    def bound(self) -> Bound:
        w = pl.col("bin_w").cast(pl.Float64)
        cost = self.cost_of_terms(pl.col("bin_w"), pl.col("bin_terms"), _total_w)
        return Bound({"w": _w, "terms": self.term(_w, _total_w)}, _gini_band(w, cost))


@dataclass(frozen=True)
class TwoClassGini(Gini):
    """The Gini impurity of two classes is twice the variance of their labels, which needs only one sum."""

    @property
    def is_variance(self) -> bool:
        return True

    def prepare(self) -> Steps:
        return Steps()

    def sums(self) -> dict[str, pl.Expr]:
        return {"s": _w * pl.col("label")}

    def cost(self, side: Side | Literal["bin"]) -> pl.Expr:
        """The lighter class is the one counted as 1, since a mean near 1 would lose the cost's digits."""
        w, s = pl.col(f"{side}_w"), pl.col(f"{side}_s")
        lighter = pl.min_horizontal(s, w - s).cast(pl.Float64)
        return 2.0 * squared_error(w.cast(pl.Float64), lighter, lighter)

    def bound(self) -> Bound:
        return Bound({"w": _w, **self.sums()}, _gini_band(pl.col("bin_w").cast(pl.Float64), self.cost("bin")))


def _gini_band(w: pl.Expr, cost: pl.Expr) -> Steps:
    """The bound for a bin of this weight and cost."""
    rounded_up = pl.col("bin_cost")
    reach = pl.min_horizontal(rounded_up / sqrt(2), (w * rounded_up).sqrt() / 2)
    return Steps().with_columns(bin_cost=cost.abs() + w * 1e-13).then(most_removed_in_band(reach))


@dataclass(frozen=True)
class Entropy(Classes):
    criterion = "entropy"
    node_columns = ("total_w",)

    @classmethod
    def of(cls, rows: Rows) -> "Entropy":
        return cls(rows.n_classes)

    def term(self, weight: Column, total: Column) -> Column:
        return (x_log_x(weight.cast(pl.Float64) / total) * ONE_BIT).cast(pl.Int64)

    def cost_of_terms(self, weight: Column, terms: Column, total: Column) -> Column:
        return entropy_cost(weight.cast(pl.Float64) / total, terms.cast(pl.Float64) / ONE_BIT) * total

    def impurity(self, shares: pl.Series, nodes: Runs) -> pl.Series:
        return entropy_cost(_ones(nodes), nodes.sum(x_log_x(shares)))

    def impurity_of_weights(self, weights: pl.Expr) -> pl.Expr:
        return entropy_of_weights(weights)

    def bound(self) -> Bound:
        """The cost of a cut is x log x of each side's weight, which is convex, less that of each class.

        With the convex part replaced by its tangent at the middle of the bin, the classes are independent,
        and each does best by crossing the cut wholly or not at all.
        """
        own, ends_bin, weight = pl.col("own_bin"), pl.col("ends_value"), pl.col("cumulative_w")
        left, right, half, slope = (pl.col(name) for name in ("left_middle", "right_middle", "half", "slope"))
        at_bins_end = {
            "left_middle": at_end(sum_so_far(weight, _run, _ends_run), own, ends_bin) / _total_w - half,
            "right_middle": at_end(sum_to_come(weight, _run, _ends_run), own, ends_bin) / _total_w + half,
        }
        prepare = (
            Steps()
            .with_columns(own_bin=run_ids(_run, "value"), cumulative_w=_w.cum_sum())
            .with_columns(half=run_total(weight, own, ends_bin) / _total_w / 2)
            .with_columns(**at_bins_end)
            .with_columns(slope=(left / right).log(2))
        )
        saving = pl.col("left_change") - pl.col("right_change") - slope / _total_w * _w * ONE_BIT
        saved = (saving.clip(0.0) + 64).cast(pl.Int64, strict=False)  # Each term was rounded.
        tangent_at_start = x_log_x(left) + x_log_x(right) - half * slope
        terms = pl.col("left_terms") + pl.col("right_terms")
        terms_at_start = previous(terms, at_end(pl.col("left_terms"), _run, _ends_run), _ends_run)
        least_cost = tangent_at_start - terms_at_start / ONE_BIT - pl.col("bin_saved") / ONE_BIT - 1e-14
        most_removed = Steps().with_columns(most_removed=pl.col("whole_cost") - least_cost * _total_w)
        kept = "left_middle", "right_middle", "half", "slope"
        return Bound({"saved": saved}, most_removed, prepare=prepare, kept=kept)


def _ones(nodes: Runs) -> pl.Series:
    return repeated(1.0, nodes.count, pl.Float64)


def _count_classes(sizes: tuple[int, int], rows: NodeRows) -> pl.DataFrame:
    """As `count_by_key` gives them, where the key is the node and the class."""
    runs, y = rows.runs, rows.columns["y"]
    if sizes[1] == 2:
        ones, first_key = runs.sum(y), positions(runs.count) * 2  # The labels are 0 and 1.
        sums = {"n": [runs.sizes - ones, ones]}
        if "w" in rows.columns:
            sums["w"] = [runs.sum(rows.columns["w"].set(y != label, 0.0)) for label in (0, 1)]
        order = inverse(joined([first_key, first_key + 1]))
        counts = {"key": positions(len(order))} | {name: joined(both)[order] for name, both in sums.items()}
        return frame_of(keep_rows(counts, counts["n"] > 0))
    weights = {"w": rows.columns["w"]} if "w" in rows.columns else {}
    return count_by_key(pack([runs.spread(positions(runs.count)), y], sizes), weights)
