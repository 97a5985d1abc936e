"""Counting rows at the nodes of a tree, in one pass and in memory that follows the nodes and not the rows.

Each row is summed once, at the node where it ends. The sums are then added up the tree. Only the parts of a
row that C4.5 divides are summed at every node that they pass, since such a row counts once above its parts.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from pltree.measures import poisson_deviance
from pltree.model.batches import Batch
from pltree.model.info import OF_NUMBERS, Impurity
from pltree.model.likeliest import ROUNDING, Decision
from pltree.model.nodes import NodeTable
from pltree.model.shares import impurity_of_weights
from pltree.runtime.runs import Runs
from pltree.runtime.threads import in_threads
from pltree.runtime.totals import Pool, Totals

ROWS_AT_ONCE = 200_000  # Rows are summed in groups of this size, so rounding is alike for any source.

_weight = pl.col("weight")


class Sums(Protocol):
    """What is added up at each node."""

    def of_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The sums of each single row, from its `node` and a batch's `outcomes`."""

    def pooled(self, sums: pl.DataFrame) -> pl.DataFrame:
        """Add up the rows of `sums` that have the same `node` and the same values of any other keys."""


class NodeCounts:
    """The `sums` at a tree's nodes. `ending` and `parts` have no columns if nothing was counted in them."""

    ending: pl.DataFrame  # The sums of the rows that end at each node, or that are divided there.
    parts: pl.DataFrame  # The sums of the parts of divided rows, at each node below the division.

    def __init__(self, tree: NodeTable, sums: Sums) -> None:
        self.tree, self.sums = tree, sums

    def counting(self, batches: Iterable[Batch], *, divides: bool = True) -> Iterator[Batch]:
        """Count the batches and hand each on, so that one pass can serve other work too.

        The counts are there once the last batch has been taken.
        """
        tree, sums = self.tree, self.sums
        ending, parts, waiting = Totals(sums.pooled), Totals(sums.pooled), pl.DataFrame()

        def walked(batch: Batch) -> tuple[Batch, pl.Series]:
            return batch, tree.ends(batch.rows)

        for batch, end in in_threads(walked, batches, pl.thread_pool_size()):
            if divides and tree.blends:
                for visits in _visits_of_parts(tree, batch, end):
                    parts.add(sums.pooled(sums.of_rows(visits)))
            waiting.vstack(batch.outcomes.with_columns(node=end), in_place=True)
            while waiting.height >= ROWS_AT_ONCE:
                ending.add(sums.pooled(sums.of_rows(waiting.head(ROWS_AT_ONCE))))
                waiting = waiting.slice(ROWS_AT_ONCE)
            yield batch
        if waiting.height:
            ending.add(sums.pooled(sums.of_rows(waiting)))
        self.ending, self.parts = ending.total(), parts.total()

    def reaching(self) -> pl.DataFrame:
        """The sums of all the rows and parts of rows that reach each node."""
        whole = with_ancestors(
            self.ending, self.tree.nodes["parent_id"], self.tree.nodes["depth"], self.sums.pooled
        )
        return self.sums.pooled(pl.concat([whole, self.parts]) if self.parts.height else whole)


def count_at_nodes(
    tree: NodeTable, batches: Iterable[Batch], sums: Sums, *, divides: bool = True
) -> NodeCounts:
    """Walk the batches down the tree, and add up `sums` at its nodes.

    With `divides=False`, a row that C4.5 would divide is counted only at the node that divides it.
    """
    counts = NodeCounts(tree, sums)
    for _ in counts.counting(batches, divides=divides):
        pass
    return counts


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
    """The outcomes of the divided rows at each `node` below their division, weighted by the part there."""
    is_divided = ~tree.nodes["is_leaf"][end]
    batch, end = batch.only(is_divided), end.filter(is_divided)
    for visits in tree.visits(batch.rows, end) if len(end) else ():
        visits = visits.filter(visits["node"] != end[visits["row"]])
        yield batch.outcomes[visits["row"]].with_columns(_weight * visits["part"], visits["node"])


@dataclass(frozen=True)
class Tally:
    """The usual `Sums`: `n_rows`, in which a part of a row counts as a row, and `weight`.

    For classes they are kept for each `actual` class. In regression a `mean` and an `impurity` go with them.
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
        """Every column that is not summed is a key, and the result is sorted by the keys."""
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
    """The `mean` and `impurity` of groups of rows together, from each group's `weight` and those two.

    The impurity is the variance, or with `is_poisson` half the mean deviance. Means are taken as offsets from
    the first group's, so that a large mean costs the variance no precision.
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
