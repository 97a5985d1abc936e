"""Counting the rows by which a tree is refitted or split, with the checks that a fit would make of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pltree.dataset.categories import MOST_CATEGORIES, MOST_CLASSES
from pltree.dataset.encode import negative_count
from pltree.errors import DataError, LimitError
from pltree.io.source import Source
from pltree.model.batches import Batch, batches_of
from pltree.model.counting import Tally, count_at_nodes
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable


@dataclass(frozen=True)
class Probe:
    """A question about one feature, put to the rows at one leaf."""

    node: int
    feature: str
    outcome: pl.Expr
    sought: Sequence[str] = ()  # These outcomes are noted at any node, to tell whether any row has them.


def tally_of(tree: NodeTable, source: Source, probe: Probe | None = None) -> pl.DataFrame:
    """The `Tally` of the rows that reach each node. With a `probe`, it is kept by `outcome` too."""
    info = tree.info
    batches = batches_of(
        tree, source, info.weight, labelled=True, also=[] if probe is None else [probe.feature]
    )
    if probe is not None:
        batches = (
            Batch(each.rows, each.outcomes.hstack(each.rows.select(outcome=probe.outcome)))
            for each in batches
        )
    counts = count_at_nodes(tree, batches, _CheckedTally(info.impurity, info, probe))
    if counts.ending.is_empty():
        raise DataError(f"There are no rows to count: none has a {info.target!r} and a weight above 0.")
    return counts.reaching().cast({"node": pl.Int64})


def check_poisson_target(values: pl.Series, info: ModelInfo) -> None:
    """Refuse a negative target for a Poisson tree."""
    if info.impurity == "poisson" and len(negative := values.filter(values < 0)):
        raise negative_count(info.target, negative[0])


def check_classes(labels: pl.Series, info: ModelInfo) -> None:
    """Refuse labels that cannot be classes of the tree. A null stands for one that is not of its type."""
    labels = labels.unique()
    is_unfit = labels.cast(info.target_dtype, strict=False).has_nulls()
    if labels.dtype.is_float() or labels.dtype.is_decimal():
        is_unfit |= (labels.cast(pl.Float64) % 1 != 0).any()
    if is_unfit:
        raise DataError(
            f"The target {info.target!r} holds a value that cannot be a class of this tree, whose classes "
            f"are of type {info.target_dtype}. Filter such rows out, or fit a new tree."
        )


@dataclass(frozen=True)
class _CheckedTally(Tally):
    """A tally that refuses an unusable target, and more classes or outcomes than a fit would allow."""

    info: ModelInfo
    probe: Probe | None

    def of_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        info, actual = self.info, rows["actual"]
        if info.classes is not None:
            check_classes(actual, info)
        elif actual.is_infinite().any():
            raise DataError(f"The target {info.target!r} holds an infinite value. Filter such rows out.")
        check_poisson_target(actual, info)
        if self.probe is not None:
            is_sought = pl.col("outcome").is_in(pl.lit(list(self.probe.sought), pl.List(pl.String)))
            rows = rows.with_columns(pl.when((pl.col("node") == self.probe.node) | is_sought).then("outcome"))
        return super().of_rows(rows)

    def pooled(self, sums: pl.DataFrame) -> pl.DataFrame:
        sums = super().pooled(sums)
        if self.info.classes is not None and sums["actual"].n_unique() > MOST_CLASSES:
            raise LimitError(f"The target {self.info.target!r} has more than {MOST_CLASSES:,} classes.")
        if self.probe is not None and sums["outcome"].n_unique() > MOST_CATEGORIES:
            raise LimitError(
                f"The feature {self.probe.feature!r} has more than {MOST_CATEGORIES:,} categories. "
                "Group them first."
            )
        return sums
