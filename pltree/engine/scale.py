"""The scale of each node, which puts its weights and targets in fixed point as the search needs.

Sums of integers do not depend on the order of the rows or on the shards, and one can be subtracted from
another with no loss. Each node has a scale of its own: its whole weight is ONE, and a numeric target is
measured from the node's mean in standard deviations, or as a ratio to it. Where all rows weigh the same and
the target is a class, plain counts do.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from pltree.engine.objectives.base import Objective
from pltree.engine.rows import NodeRows
from pltree.runtime.fixed_point import ONE, to_fixed_point, weight_in_fixed_point
from pltree.runtime.kernels import Columns, frame_of, positions, repeated

SCALE = ("weight", "mean", "spread")  # The columns of a node's summary that set its scale.


@dataclass(frozen=True)
class Scale:
    """Turns rows into integers, by the weight, mean and spread of each row's node."""

    objective: Objective
    is_weighted: bool
    by_node: Columns

    @classmethod
    def of(cls, nodes: pl.DataFrame, objective: Objective, is_weighted: bool) -> "Scale":
        if objective.has_root_scale:
            return RootScale(objective, True, {})
        return cls(objective, is_weighted, {name: nodes[name] for name in SCALE if name in nodes.columns})

    @property
    def is_plain_count(self) -> bool:
        return not self.is_weighted and not self.objective.is_numeric

    def only(self, nodes: pl.Series) -> "Scale":
        """The scale of these nodes alone, numbered from 0 as `NodeRows.only` numbers them."""
        return Scale(self.objective, self.is_weighted, {name: c[nodes] for name, c in self.by_node.items()})

    def shares(self, rows: NodeRows) -> pl.Series:
        """Each row's share of its node's weight."""
        weight = self.by_node["weight"]
        return (
            rows.columns["w"] / rows.runs.spread(weight)
            if self.is_weighted
            else rows.runs.spread(1.0 / weight)
        )

    def deviations(self, rows: NodeRows) -> pl.Series:
        """Each row's target on its node's scale: as a rule, in standard deviations from the mean."""
        mean, spread = (rows.runs.spread(self.by_node[name]) for name in ("mean", "spread"))
        return self.objective.deviation(rows.columns["y"].cast(pl.Float64), mean, spread)

    def row_sums(self, rows: NodeRows) -> Columns:
        """What each row adds to its count, besides 1 to `n`. `w` is left out if all weigh the same."""
        if self.is_plain_count:
            return {}
        share = self.shares(rows)
        sums = {"w": weight_in_fixed_point(share)} if self.is_weighted else {}
        if self.objective.is_numeric:
            sums |= {
                name: to_fixed_point(x) for name, x in self.objective.moments(share, self.deviations(rows))
            }
        return sums

    def with_weight(self, counts: pl.DataFrame) -> pl.DataFrame:
        """Adds the `w` that `row_sums` left out."""
        if self.is_weighted:
            return counts
        w = counts["n"]
        if not self.is_plain_count:
            w = w * weight_in_fixed_point(1.0 / self.by_node["weight"])[counts["node"]]
        return counts.hstack([w.alias("w")])

    def for_plan(self, nodes: pl.DataFrame, state: Iterable[str]) -> pl.DataFrame:
        """The nodes as the plan takes them: see `plan.NODES`. The columns of `state` are kept too."""
        weight, impurity = nodes["weight"], nodes["impurity"]
        total_w = weight if self.is_plain_count else weight / self.by_node["weight"] * ONE
        if self.objective.is_numeric:
            scaled = self.objective.scaled_impurity(nodes, self.by_node)
        else:
            scaled = impurity + 1 / ONE  # Never 0, even where a class is too light to show in the impurity.
        return frame_of(
            {
                "node": positions(nodes.height),
                "node_weight": weight,
                "impurity": impurity,
                "top_share": nodes.get_column("top_weight", default=weight) / weight,
                "total_w": total_w,
                "node_cost": total_w * scaled,
                "n_classes": repeated(self.objective.n_classes, nodes.height, pl.UInt32),
                "least_rows": nodes["least_rows"],
                "tolerance": nodes["tolerance"],
                **{name: nodes[name] for name in state},
            }
        )


@dataclass(frozen=True)
class RootScale(Scale):
    """For rows whose `y` and `w` are integers already, as in boosting. Every node keeps its root's scale."""

    def only(self, nodes: pl.Series) -> "RootScale":
        return self

    def row_sums(self, rows: NodeRows) -> Columns:
        return {"w": rows.columns["w"], "s": rows.columns["y"]}

    def for_plan(self, nodes: pl.DataFrame, state: Iterable[str]) -> pl.DataFrame:
        weight, number = nodes["weight"], positions(nodes.height)
        own = {"node": number, "node_weight": weight, "total_w": weight, "n_classes": number * 0 + 1}
        kept = {name: nodes[name] for name in ("impurity", "node_cost", "least_rows", "tolerance", *state)}
        return frame_of(own | kept)
