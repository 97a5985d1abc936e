"""The held-out losses of rows that C4.5 sends down several branches.

Such a row has one answer, which changes whenever a node on any of its paths is cut. So it cannot be summed
with other rows by node, and its class shares are followed from step to step instead.
"""

from collections.abc import Iterator

import polars as pl

from pltree.model.batches import Batch
from pltree.model.likeliest import BLENDED_TIE
from pltree.model.nodes import NodeTable
from pltree.runtime.kernels import repeated
from pltree.tuning.metrics import LOSS_SUMS, MOMENTS, Metric
from pltree.tuning.steps import as_changes

BLENDED_SHARES = 500_000  # The most class shares of divided rows that are followed at once.

_share = pl.col("share")


def blended_changes(
    model: NodeTable, spans: pl.DataFrame, batch: Batch, metric: Metric, baseline: int | None
) -> Iterator[pl.DataFrame]:
    """`HeldOut.loss_changes` for a batch of divided rows."""
    classes, shares = model.info.class_list, model.class_shares()
    is_actual = pl.lit(classes).gather(pl.col("class_id")).eq_missing(pl.col("actual"))
    coefficients = metric.class_coefficients(pl.col("is_wrong"), _share, pl.col("squares"))
    for outcomes, visits in _slices_with_visits(model, batch, BLENDED_SHARES // len(classes)):
        # While a node is a leaf, it adds its class shares, times the part of the row that reaches it.
        arriving = visits.join(spans, on="node").join(shares, on="node").with_columns(_share * pl.col("part"))
        answers = _shares_at_each_change(as_changes(arriving, ["share"], "row", "class_id"))
        losses = (
            answers.hstack(outcomes[answers["row"]])
            .with_columns(is_actual=is_actual)
            .group_by("row", "step", maintain_order=True)
            .agg(
                pl.first("weight"),
                is_wrong=~pl.col("is_actual").filter(_share.max() - _share < BLENDED_TIE).first(),
                share=_share.filter("is_actual").sum(),
                squares=(_share * _share).sum(),
            )
            .with_columns(e=0.0, f=0.0, **coefficients)
        )
        # The coefficient c is the whole loss. A row is listed only at the steps at which its answer changes.
        if baseline is not None:
            loss = pl.col("c")
            losses = losses.with_columns(loss - loss.filter(pl.col("step") <= baseline).last().over("row"))
        change = pl.col(LOSS_SUMS) - pl.col(LOSS_SUMS).shift(fill_value=0).over("row")
        sums = losses.with_columns(**MOMENTS).with_columns(**LOSS_SUMS)
        yield sums.select("step", change).group_by("step").sum()


def _shares_at_each_change(changes: pl.DataFrame) -> pl.DataFrame:
    """Each `row`'s `share` of each `class_id`, at each `step` at which any of them changes, in order."""
    keys = ["row", "step", "class_id"]
    grid = changes.select("row", "step").unique().join(changes.select("row", "class_id").unique(), on="row")
    return (
        grid.join(changes.group_by(keys).sum(), on=keys, how="left")
        .sort(keys)
        .with_columns(_share.fill_null(0).cum_sum().over("row", "class_id"))
        # Shares that were added and taken away again must leave nothing, or their logarithm would be noise.
        .with_columns(pl.when(_share > 1e-13).then(_share).otherwise(0.0))
    )


def _slices_with_visits(
    model: NodeTable, batch: Batch, most_visits: int
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Slices of the batch whose rows visit about `most_visits` nodes: their outcomes and those visits."""

    def visits_of(some: Batch) -> Iterator[pl.DataFrame]:
        return model.visits(some.rows, repeated(0, some.rows.height, pl.UInt32))

    counts = pl.zeros(len(batch.rows), pl.Int64, eager=True)
    for visits in visits_of(batch):
        rows, more = visits["row"].value_counts()
        counts.scatter(rows, counts.gather(rows) + more)
    start = 0
    for length in (counts.cum_sum() // most_visits).rle().struct.field("len"):
        piece = Batch(batch.rows.slice(start, length), batch.outcomes.slice(start, length))
        yield piece.outcomes, pl.concat(visits["row", "node", "part"] for visits in visits_of(piece))
        start += length
