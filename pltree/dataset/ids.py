"""Features that only name their rows. A tree can fit any target by them, and learns nothing for new rows."""

from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.encoding import raw_name
from pltree.dataset.roles import Roles
from pltree.errors import leave_out, warn
from pltree.runtime.kernels import joined, least_and_span

ID_SHARE = 0.9  # A feature looks like an ID if its categories number this share of the rows.

_LEAST_ROWS = 20  # In fewer rows than this, distinct values prove nothing.
_MOST_ROWS_OF_A_LABEL = 3  # A few labels of an ID recur, as the names of people do.
_MOST_SPAN = 4  # Row numbers span at most so many times the rows, since a filter may have left gaps.
_STRETCHES = 32  # A feature's range is cut into this many, to see whether a numeric target follows it.


def without_ids(dataset: Dataset, roles: Roles) -> Dataset:
    """Drop the features whose labels are new in nearly every row. Doubtful ones stay, with a warning."""
    features, kept = dataset.encoding.features, []
    for index, codes in enumerate(features):
        is_chosen = codes.feature.name in roles.named or len(features) == 1
        n_present = _n_present(dataset, index) if codes.feature.nominal else 0
        if looks_like_an_id(len(codes.values), n_present):
            # A weighted row may stand for many, which then share its label.
            if not (is_chosen or dataset.is_weighted or _has_a_common_label(dataset, index, n_present)):
                continue
            warn_about_id(codes.feature.name, len(codes.values), n_present)
        elif not is_chosen and _is_sorted_row_number(dataset, index):
            warn(
                f"The feature {codes.feature.name!r} looks like the row number of a table that is sorted by "
                f"{roles.target!r}, so it gives the target away. {leave_out([codes.feature.name])}, or if it "
                "is a true feature, name it in features=."
            )
        kept.append(index)
    if not kept:
        warn_about_id(features[0].feature.name, len(features[0].values), dataset.n_rows)
    return dataset.with_features(kept) if 0 < len(kept) < len(features) else dataset


def warn_about_id(name: str, n_labels: int, n_rows: int) -> None:
    if looks_like_an_id(n_labels, n_rows):
        warn(
            f"The feature {name!r} has {n_labels:,} categories in {n_rows:,} rows, as an ID would. Splits on "
            f"it will not hold for new rows. {leave_out([name])}."
        )


def looks_like_an_id(n_labels: int, n_rows: int) -> bool:
    return n_rows >= _LEAST_ROWS and n_labels >= ID_SHARE * n_rows


def _n_present(dataset: Dataset, feature: int) -> int:
    codes = dataset.encoding.features[feature]
    if not codes.has_missing or len(codes.values) < ID_SHARE * _LEAST_ROWS:  # Too few labels for an ID.
        return dataset.n_rows
    return sum(dataset.shards.collect(partial(_count_present, feature)))


def _count_present(feature: int, shard: Shard) -> int:
    return int((shard.codes(feature) > 0).sum())


def _has_a_common_label(dataset: Dataset, feature: int, n_present: int) -> bool:
    """Whether any label recurs more often than those of an ID do. Missing counts as a label.

    The feature has about as many labels as present rows, so its codes are few enough to be collected.
    """
    if dataset.n_rows - n_present > _MOST_ROWS_OF_A_LABEL:
        return True
    codes = joined(dataset.shards.collect(partial(Shard.codes, feature=feature)))
    return (codes.unique_counts() > _MOST_ROWS_OF_A_LABEL).any()


def _is_sorted_row_number(dataset: Dataset, feature: int) -> bool:
    """Whether the feature has distinct, nearly consecutive integers, by which the target is sorted."""
    codes, n_rows = dataset.encoding.features[feature], dataset.n_rows
    if (
        n_rows < _LEAST_ROWS
        or not codes.feature.dtype.is_integer()
        or codes.feature.nominal
        or codes.has_missing
    ):
        return False
    ends = [end for own in dataset.shards.collect(partial(_least_and_greatest, feature)) for end in own]
    if not ID_SHARE * n_rows <= (span := max(ends) - min(ends) + 1) <= _MOST_SPAN * n_rows:
        return False
    found = pl.concat(dataset.shards.collect(partial(_ranges, feature, span // _STRETCHES + 1)))
    ranges = found.group_by("group").agg(pl.min("least"), pl.max("most"), pl.sum("n_distinct"))
    least, most = ranges.sort("least", "most")["least", "most"]
    is_apart = len(least) > 1 and least[0] < most[-1] and (most.head(-1) <= least.tail(-1)).all()
    return is_apart and ranges["n_distinct"].sum() >= ID_SHARE * n_rows


def _least_and_greatest(feature: int, shard: Shard) -> list[int]:
    codes = shard.encoding.features[feature]
    values = codes.values if codes.kind == "value" else shard.store[raw_name(feature)]
    least, span = least_and_span(values)
    return [least, least + span - 1] if len(values) else []


def _ranges(feature: int, width: int, shard: Shard) -> pl.DataFrame:
    """The range of the feature in each class, or that of a numeric target in each stretch of the feature."""
    rows = pl.DataFrame({"x": shard.physical(feature), "y": shard.targets()})
    group, ranged = (pl.col("x") // width, "y") if shard.encoding.classes is None else (pl.col("y"), "x")
    return rows.group_by(group=group).agg(
        least=pl.min(ranged), most=pl.max(ranged), n_distinct=pl.n_unique("x").cast(pl.Int64)
    )
