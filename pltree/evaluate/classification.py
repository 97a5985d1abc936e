"""How well a model predicts classes.

A pass over the rows yields three small tables, from which every score follows: the confusion matrix, each
class's losses, and each class's histogram of probabilities. The last two are made from PROBABILITIES.
"""

import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from pltree.evaluate.ranking import RANKING_SCORES, Histogram, ranking_scores, to_ordinal
from pltree.model.base import Model
from pltree.model.batches import Batch
from pltree.model.counting import Tally, count_at_nodes
from pltree.model.nodes import NodeTable
from pltree.runtime.runs import Runs
from pltree.runtime.threads import in_threads
from pltree.runtime.totals import Totals

# How many probabilities (rows times classes) are predicted at once, and how many are counted at once.
PREDICTED_AT_ONCE, COUNTED_AT_ONCE = 2**23, 2**18

# Each row of this table stands for data rows that give one class the same probability. A probability of 0 is
# listed only for a row's own class.
PROBABILITIES = pl.Schema(
    {
        "class_id": pl.Int64(),
        "probability": pl.Float64(),
        "own": pl.Float64(),  # The weight of those data rows that are of that class.
        "others": pl.Float64(),  # The weight of the rest.
    }
)

_weight, _actual, _predicted = pl.col("weight"), pl.col("actual"), pl.col("predicted")
_probability, _own, _others = pl.col("probability"), pl.col("own"), pl.col("others")
_LOSSES = {
    "log_loss": (_own * -_probability.clip(lower_bound=sys.float_info.epsilon).log()).sum(),
    "squared": (_own * (1 - _probability) ** 2 + _others * _probability**2).sum(),
}
_HISTOGRAM_COLUMNS = ("class_id", to_ordinal(_probability).alias("ordinal"), "own", "others")


@dataclass(frozen=True, eq=False)
class ClassificationScores:
    """`log_loss` is in nats. `confusion` has `n_rows` and `weight` by `actual` and `predicted` class.

    `brier`, `auc`, `ks` and `average_precision` are those of `positive` if it was given. The last three are
    NaN unless there are rows both of a class and of others. `by_class` has them for each class, with its
    `precision` and `recall`.
    """

    n_rows: int
    accuracy: float
    log_loss: float
    confusion: pl.DataFrame
    brier: float
    auc: float
    ks: float
    average_precision: float
    by_class: pl.DataFrame


def classification_scores(
    model: Model, batches: Iterable[Batch], positive: int | None
) -> ClassificationScores:
    n_classes = len(model.info.class_list)
    if isinstance(model, NodeTable) and not model.blends:
        pairs, losses, histogram = _count_nodes(model, batches)
    else:
        pairs, losses, histogram = _count_rows(model, batches)
    confusion = pairs.select(_actual, _predicted, "n_rows", _weight).sort(
        _actual, _predicted, nulls_last=True
    )
    weight = float(confusion["weight"].sum())
    ranking = ranking_scores(histogram, weight)
    # With one class in the data there is nothing to rank, though rounding may leave weight for other classes.
    if confusion["actual"].n_unique() == 1:
        ranking = ranking.clear()

    # A class that training lacked has a probability of 0 in every row.
    unseen = confusion.filter(model.info.class_ids(confusion["actual"]).is_null())
    of_unseen = unseen.select(own=_weight, others=0.0, probability=0.0).select(**_LOSSES)
    log_loss, squared = pl.concat([losses.drop("class_id"), of_unseen]).sum().row(0)
    if positive is not None:
        squared = losses.filter(class_id=positive)["squared"].sum()
    elif n_classes <= 2:  # The Brier score of two classes is that of either one, and so half their sum.
        squared /= 2
    ranked = 1 if positive is None and n_classes == 2 else positive
    ranks = (ranking if ranked is None else ranking.filter(class_id=ranked)).select(RANKING_SCORES).mean()
    return ClassificationScores(
        n_rows=int(confusion["n_rows"].sum()),
        accuracy=confusion.select(_weight.filter(_actual == _predicted).sum() / _weight.sum()).item(),
        log_loss=log_loss / weight,
        confusion=confusion,
        brier=squared / weight,
        **ranks.fill_null(math.nan).row(0, named=True),
        by_class=_by_class(model, confusion, ranking),
    )


def _count_nodes(
    tree: NodeTable, batches: Iterable[Batch]
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The three tables for a tree. A row's node decides its answer, so the rows need only be counted."""
    ends = count_at_nodes(tree, batches, Tally(tree.info.impurity)).ending
    ends = ends.with_columns(
        predicted=tree.nodes["prediction"].gather(ends["node"]), class_id=tree.info.class_ids(ends["actual"])
    )
    own = ends.drop_nulls("class_id").select("node", "class_id", own=_weight)
    probabilities = (
        tree.class_shares()
        .cast({"class_id": pl.Int64})
        .join(own, on=["node", "class_id"], how="full", coalesce=True)
        .join(ends.group_by("node").agg(_weight.sum()), on="node")
        .fill_null(0)
        .select("class_id", _own, probability="share", others=(_weight - _own).clip(lower_bound=0))
    )
    pairs = ends.group_by(_actual, _predicted).agg(pl.sum("n_rows", "weight"))
    return pairs, probabilities.group_by("class_id").agg(**_LOSSES), probabilities.select(_HISTOGRAM_COLUMNS)


def _count_rows(model: Model, batches: Iterable[Batch]) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The three tables for any other model, from each row's own probabilities."""
    classes = model.info.class_list
    at_once = max(1, PREDICTED_AT_ONCE // len(classes) // pl.thread_pool_size())
    pairs, losses = Totals.by("actual", "predicted"), Totals.by("class_id")
    histogram = Histogram(len(classes))

    def classified(batch: Batch) -> tuple[pl.DataFrame, list[pl.Series]]:
        class_id, proba = model.classify(batch.rows)
        return batch.outcomes.with_columns(predicted=classes[class_id]), proba

    slices = (some for batch in batches for some in batch.slices(at_once))
    for outcomes, proba in in_threads(classified, slices, pl.thread_pool_size()):
        pairs.add(outcomes.group_by(_actual, _predicted).agg(_weight.sum(), n_rows=pl.len().cast(pl.Int64)))
        for probabilities in _probabilities(
            proba, model.info.class_ids(outcomes["actual"]), outcomes["weight"]
        ):
            losses.add(probabilities.group_by("class_id").agg(**_LOSSES))
            histogram.add(probabilities.select(_HISTOGRAM_COLUMNS))
    return pairs.total(), losses.total(), histogram.total()


def _probabilities(columns: list[pl.Series], actual: pl.Series, weight: pl.Series) -> Iterator[pl.DataFrame]:
    """PROBABILITIES for a few classes at a time. `actual` is the position of each row's class."""
    n_rows = len(weight)
    own_places = actual * n_rows + pl.int_range(n_rows, eager=True)  # With the columns laid end to end.
    at_once = max(1, COUNTED_AT_ONCE // n_rows)
    for first in range(0, len(columns), at_once):
        some, start = columns[first : first + at_once], first * n_rows
        flat, every = pl.concat(some, rechunk=True), Runs.of_one_size(len(some), n_rows)
        here = own_places.filter(own_places.is_between(start, start + len(flat), closed="left")) - start
        is_own = pl.repeat(False, len(flat), eager=True).scatter(here, True)
        places = (is_listed := is_own | (flat > 0)).arg_true()
        classes = every.keeping(places)
        weights, is_own = weight[places - classes.spread(every.starts)], is_own.filter(is_listed)
        class_id, own = classes.spread(pl.int_range(first, first + len(some), eager=True)), weights * is_own
        yield pl.DataFrame([class_id, flat.filter(is_listed), own, weights - own], PROBABILITIES)


def _by_class(model: Model, confusion: pl.DataFrame, ranking: pl.DataFrame) -> pl.DataFrame:
    """A row for each of the model's classes, and for any other in the data."""
    classes, right = model.info.class_list, _weight.filter(_actual == _predicted).sum() / _weight.sum()
    of_actual = confusion.group_by(label=_actual).agg(pl.sum("n_rows", "weight"), recall=right)
    of_predicted = confusion.group_by(label=_predicted).agg(precision=right)
    return (
        classes.to_frame("label")
        .with_columns(class_id=pl.int_range(pl.len()))
        .join(of_actual, on="label", how="full", coalesce=True)
        .join(of_predicted, on="label", how="left")
        .join(ranking, on="class_id", how="left")
        .select("label", pl.col("n_rows", "weight").fill_null(0), "precision", "recall", *RANKING_SCORES)
        .sort("label", nulls_last=True)
    )
