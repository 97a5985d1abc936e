"""The gains table of a model that has no leaves to list: its rows in bands, from the highest score down."""

from collections.abc import Iterable

import polars as pl

from pltree.errors import is_whole, refusal
from pltree.evaluate.classification import PREDICTED_AT_ONCE
from pltree.evaluate.gains import measures
from pltree.evaluate.ranking import Histogram, from_ordinal, to_ordinal
from pltree.model.base import Model
from pltree.model.batches import Batch
from pltree.runtime.threads import in_threads

_BY_WEIGHT, _BY_ROWS = 0, 1  # The histogram's two "classes". They have the same scores, and so the same grid.


def gains_by_band(model: Model, batches: Iterable[Batch], positive: object, n_bands: int) -> pl.DataFrame:
    """Each band has about an equal share of the weight. Rows of equal score are never parted."""
    class_id = model.info.class_position(positive, "positive")
    if not (is_whole(n_bands) and n_bands >= 1):
        raise refusal("bands", n_bands, "a whole number from 1 up")
    histogram, threads = Histogram(2), pl.thread_pool_size()

    def scored(batch: Batch) -> pl.DataFrame:
        is_own = model.info.class_ids(batch.outcomes["actual"]).eq_missing(class_id)
        ordinal = to_ordinal(pl.lit(model.classify(batch.rows)[1][class_id]))
        return pl.concat(
            batch.outcomes.select(
                class_id=pl.lit(kind, pl.Int64), ordinal=ordinal, own=amount * is_own, others=amount * ~is_own
            )
            for kind, amount in [(_BY_WEIGHT, pl.col("weight")), (_BY_ROWS, pl.lit(1.0))]
        )

    at_once = max(1, PREDICTED_AT_ONCE // len(model.info.class_list) // threads)
    for part in in_threads(scored, (some for batch in batches for some in batch.slices(at_once)), threads):
        histogram.add(part)
    total, size = histogram.total(), pl.col("own") + pl.col("others")
    n_rows = total.filter(class_id=_BY_ROWS).select(size.cast(pl.Int64)).to_series()
    middle = (size.cum_sum() - size / 2) / size.sum()  # Equal scores go to the band that holds their middle.
    return (
        total.filter(class_id=_BY_WEIGHT)
        .with_columns(n_rows=n_rows, score=from_ordinal(pl.col("ordinal")))
        .reverse()
        .group_by(band=(middle * n_bands).floor().clip(0, n_bands - 1), maintain_order=True)
        .agg(
            pl.sum("n_rows"),
            highest=pl.max("score"),
            lowest=pl.min("score"),
            positives=pl.sum("own"),
            negatives=pl.sum("others"),
        )
        .select(pl.int_range(1, pl.len() + 1).alias("band"), "highest", "lowest", "n_rows", **measures())
    )
