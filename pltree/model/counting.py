"""Counting rows at the nodes of a tree, in one pass and in memory that follows the nodes and not the rows.

Each row is summed once, at the node where it ends. The sums are then added up the tree. Only the parts of a
row that C4.5 divides are summed at every node that they pass, since such a row counts once above its parts.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from pltree.io.spooling import regroup
from pltree.measures import poisson_deviance
from pltree.model.batches import Batch
from pltree.model.info import OF_NUMBERS, Impurity
from pltree.model.likeliest import ROUNDING, Decision
from pltree.model.nodes import NodeTable
from pltree.model.shares import impurity_of_weights
from pltree.runtime.runs import Runs
from pltree.runtime.totals import Pool, Totals

ROWS_AT_ONCE = 200_000  # It is fixed, so that the sums are the same to the last bit however rows were read.

_weight = pl.col("weight")


class Sums(Protocol):
    """What is added up at each node."""

    def of_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The sums of each single row, from its `node` and a batch's `outcomes`."""

    def pooled(self, sums: pl.DataFrame) -> pl.DataFrame:
        """One row for all those that have the same `node` and any other keys."""


@dataclass(frozen=True)
class NodeCounts:
    """Its tables have no columns if there were no rows."""

    tree: NodeTable
    sums: Sums
    ending: pl.DataFrame  # The rows that end at each node, or that are divided there.
    parts: pl.DataFrame  # The parts of divided rows that reach each node below.

    def reaching(self) -> pl.DataFrame:
        """The rows and parts that reach each node."""
        whole = with_ancestors(
            self.ending, self.tree.nodes["parent_id"], self.tree.nodes["depth"], self.sums.pooled
        )
        return self.sums.pooled(pl.concat([whole, self.parts]) if self.parts.height else whole)


def count_at_nodes(
    tree: NodeTable, batches: Iterable[Batch], sums: Sums, *, divides: bool = True
) -> NodeCounts:
    """Unless it `divides`, the parts of rows are not followed."""
    ending, parts = Totals(sums.pooled), Totals(sums.pooled)

    def at_their_ends() -> Iterator[pl.DataFrame]:
        for batch in batches:
            end = tree.ends(batch.rows)
            if divides and tree.blends:
                for visits in _visits_of_parts(tree, batch, end):
                    parts.add(sums.pooled(sums.of_rows(visits)))
            yield batch.outcomes.with_columns(node=end)

    for rows in regroup(at_their_ends(), ROWS_AT_ONCE):
        ending.add(sums.pooled(sums.of_rows(rows)))
    return NodeCounts(tree, sums, ending.total(), parts.total())


def with_ancestors(ending: pl.DataFrame, parent: pl.Series, depth: pl.Series, pool: Pool) -> pl.DataFrame:
    """From the sums of the rows that end at each `node`, those of the rows that reach it."""
    by_depth = ending.with_columns(depth=depth[ending["node"]]).partition_by(
        "depth", as_dict=True, include_key=False
    )
    parent, reaching, from_below = parent.cast(ending["node"].dtype), [], ending.clear()
    for level in range(max(by_depth)[0], -1, -1):
        own = by_depth.get((level,), ending.clear())
        reaching.append(own := pool(pl.concat([own, from_below])) if from_below.height else own)
        from_below = own.with_columns(node=parent[own["node"]]).drop_nulls("node")
    return pl.concat(reaching)


def _visits_of_parts(tree: NodeTable, batch: Batch, end: pl.Series) -> Iterator[pl.DataFrame]:
    is_divided = ~tree.nodes["is_leaf"][end]
    batch, end = batch.only(is_divided), end.filter(is_divided)
    for visits in tree.visits(batch.rows, end) if len(end) else ():
        visits = visits.filter(visits["node"] != end[visits["row"]])
        yield batch.outcomes[visits["row"]].with_columns(_weight * visits["part"], visits["node"])


@dataclass(frozen=True)
class Tally:
    """The usual sums: `n_rows`, in which a part of a row counts as a row, and `weight`.

    They are kept for each `actual` class, or with the `mean` and the `impurity` of a number.
    """

    impurity: Impurity | None  # None if the rows have no target.

    def of_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.with_columns(n_rows=pl.lit(1, pl.Int64))
        return (
            rows.rename({"actual": "mean"}).with_columns(impurity=0.0)
            if self.impurity in OF_NUMBERS
            else rows
        )

    def pooled(self, sums: pl.DataFrame) -> pl.DataFrame:
        """The result is in order of its keys, which are all the columns that are no sums."""
        moments = pooled_moments(is_poisson=self.impurity == "poisson") if self.impurity in OF_NUMBERS else {}
        keys = ["node", *sums.drop("node", "n_rows", "weight", *moments).columns]
        return (
            sums.group_by(keys)
            .agg(pl.sum("n_rows", "weight"), **moments)
            .sort(keys, nulls_last=True)[sums.columns]
        )

    def by_node(self, sums: pl.DataFrame, tie: float = ROUNDING) -> pl.DataFrame:
        """A row for each `node` that has rows, with a node table's counts and a plain `prediction`."""
        sums = self.pooled(sums)
        if self.impurity is None:
            return sums
        if self.impurity in OF_NUMBERS:
            return sums.with_columns(prediction="mean")
        likeliest = sums["actual"][Decision(tie).of_runs(Runs.of_equal(sums["node"]), sums["weight"])]
        by_node = sums.group_by("node", maintain_order=True).agg(
            pl.sum("n_rows", "weight"),
            impurity=impurity_of_weights(self.impurity, _weight),
            class_counts=pl.struct(label="actual", weight=_weight),
        )
        return by_node.with_columns(prediction=likeliest)


def pooled_moments(*, is_poisson: bool = False) -> dict[str, pl.Expr]:
    """Pool parts that each have a `weight`, `mean` and `impurity`, so that a large mean cancels nothing.

    The impurity is the variance, or with `is_poisson` half the mean deviance.
    """
    share, mean = pl.col("weight") / pl.col("weight").sum(), pl.col("mean")
    offset = mean - mean.first()
    shift = (share * offset).sum()
    between = poisson_deviance(mean, mean.first() + shift) if is_poisson else (offset - shift) ** 2
    variance = (share * (pl.col("impurity") + between)).sum().clip(0.0)
    return {"mean": mean.first() + shift, "impurity": variance}


def rest(whole: pl.Expr, part: pl.Expr) -> pl.Expr:
    """`whole - part`, or exactly 0 if they differ only by rounding."""
    return (whole - part) * (part < whole * (1 - ROUNDING))
