"""A tree's held-out loss at every alpha, from one pass over the rows.

The alphas are numbered as *steps*. A node is a leaf of the pruned tree from the step at which it is cut until
the step at which its parent is. So its losses are added at the one and taken away at the other, and a
running sum over the steps gives the whole curve.
"""

from collections.abc import Iterable, Iterator

import polars as pl

from pltree.analysis.observations import Batch
from pltree.nodes import predict
from pltree.nodes.columns import Dtypes
from pltree.nodes.model import Model
from pltree.nodes.shares import class_list, class_shares
from pltree.pruning.cost_complexity import weakest_links
from pltree.pruning.held_out import Walk, sum_by_node
from pltree.pruning.risk import TIE

BLENDED_SHARES = 500_000  # The most class shares of divided rows that are followed at once.

_weight, _loss = pl.col("weight"), pl.col("loss")
# What a weighted mean loss and its standard error are made of.
_TERMS = {
    "w": _weight,
    "w_loss": _weight * _loss,
    "w2": _weight**2,
    "w2_loss": _weight**2 * _loss,
    "w2_loss2": (_weight * _loss) ** 2,
}


def loss_changes(model: Model, alphas: pl.Series, dtypes: Dtypes, batches: Iterable[Batch]) -> pl.DataFrame:
    """By how much the sums over the held-out rows change at each `step` of the rising `alphas`."""
    walk, spans = Walk(model, dtypes), _leaf_spans(model, alphas)
    may_blend = model.info.unmatched == "blend"
    is_blended = ~pl.lit(model.nodes["is_leaf"]).gather(predict.leaf_id(model)) if may_blend else None
    changes: list[pl.DataFrame] = []
    for batch in batches:
        if is_blended is not None:
            blended = batch.rows.select(is_blended).to_series()
            changes += _blended_changes(model, walk, spans, _only(batch, blended))
            batch = _only(batch, ~blended)
        sums = sum_by_node(walk.visits(batch), **_TERMS).join(spans, on="node")
        # Rows that end at an inner node get its answer before it is cut too.
        sums = sums.with_columns(first=pl.when("ends").then(0).otherwise("first"))
        changes = [pl.concat([*changes, _over_spans(sums, list(_TERMS))]).group_by("step").sum()]
    return pl.concat(changes)


def error_curve(changes: Iterable[pl.DataFrame], steps: int) -> pl.DataFrame:
    """The mean loss over all folds as `error`, and its `standard_error`, with a row for each step."""
    unchanged = pl.select(step=pl.int_range(steps)).with_columns(**dict.fromkeys(_TERMS, 0.0))
    by_step = pl.concat([unchanged, *changes]).group_by("step").sum().sort("step").head(steps)
    error = (pl.col("w_loss") / pl.col("w")).clip(lower_bound=0)
    spread = pl.col("w2_loss2") - 2 * error * pl.col("w2_loss") + error**2 * pl.col("w2")
    return (
        by_step.select(pl.col(_TERMS).cum_sum())
        .select(error=error, standard_error=spread.clip(lower_bound=0).sqrt() / pl.col("w"))
        .fill_nan(None)
    )


def _leaf_spans(model: Model, alphas: pl.Series) -> pl.DataFrame:
    """Each `node` is a leaf of the pruned tree from step `first` to just before step `end`."""
    cut = (alphas * (1 + TIE)).search_sorted(weakest_links(model)["alpha"]).cast(pl.Int64)
    cut = cut.clip(lower_bound=(alphas == 0).sum())  # An alpha of zero prunes nothing.
    first = pl.when("is_leaf").then(0).otherwise(cut)
    end = first.gather(pl.col("parent_id")).fill_null(len(alphas))
    return model.nodes.select(node="node_id", first=first, end=end)


def _over_spans(amounts: pl.DataFrame, columns: list[str], *keys: str) -> pl.DataFrame:
    """`columns` added at step `first` and taken away at step `end`."""
    amounts = amounts.filter(pl.col("first") < pl.col("end"))
    added = amounts.select(pl.col("first").alias("step"), *keys, pl.col(columns))
    return pl.concat([added, amounts.select(pl.col("end").alias("step"), *keys, -pl.col(columns))])


def _blended_changes(model: Model, walk: Walk, spans: pl.DataFrame, batch: Batch) -> Iterator[pl.DataFrame]:
    """A row that C4.5 sends down several branches has one answer, so its class shares are followed."""
    if batch.rows.is_empty():
        return
    classes, shares = class_list(model), class_shares(model)
    for outcomes, visits in _in_pieces(walk, batch, BLENDED_SHARES // len(classes)):
        arriving = visits.join(spans, on="node").join(shares, on="node")
        arriving = arriving.with_columns(pl.col("share") * pl.col("part"))
        answers = _likeliest(_over_spans(arriving, ["share"], "row", "class_id"))
        terms = answers.hstack(outcomes[answers["row"]]).with_columns(
            loss=pl.col("actual").ne_missing(classes.gather(answers["class_id"])).cast(pl.Float64)
        )
        change = pl.col(_TERMS) - pl.col(_TERMS).shift(fill_value=0).over("row")
        yield terms.with_columns(**_TERMS).select("step", change).group_by("step").sum()


def _likeliest(changes: pl.DataFrame) -> pl.DataFrame:
    """Each `row`'s `class_id` at each `step` at which its shares change, in order."""
    keys, share = ["row", "step", "class_id"], pl.col("share")
    grid = changes.select("row", "step").unique().join(changes.select("row", "class_id").unique(), on="row")
    return (
        grid.join(changes.group_by(keys).sum(), on=keys, how="left")
        .sort(keys)
        .with_columns(share.fill_null(0).cum_sum().over("row", "class_id"))
        .filter(share.max().over("row", "step") - share < predict.TIE)
        .unique(["row", "step"], keep="first", maintain_order=True)
    )


def _in_pieces(walk: Walk, batch: Batch, most: int) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """The outcomes and all the visits of runs of rows that make about `most` visits."""
    counts = pl.zeros(len(batch.rows), pl.Int64, eager=True)
    for visits in walk.visits(batch):
        rows, more = visits["row"].value_counts()
        counts.scatter(rows, counts.gather(rows) + more)
    start = 0
    for length in (counts.cum_sum() // most).rle().struct.field("len"):
        piece = Batch(batch.rows.slice(start, length), batch.outcomes.slice(start, length))
        yield piece.outcomes, pl.concat(visits["row", "node", "part"] for visits in walk.visits(piece))
        start += length


def _only(batch: Batch, wanted: pl.Series) -> Batch:
    return Batch(batch.rows.filter(wanted), batch.outcomes.filter(wanted))
