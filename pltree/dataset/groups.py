"""The groups of `by=`: which combinations of its columns occur, and the choice of each one's rows."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.dataset.dataset import Choice, Dataset, Shard
from pltree.errors import LimitError, SchemaError, listed

MOST_GROUPS = 1_000


@dataclass(frozen=True)
class InGroup:
    """A `Choice` of some of one group's rows. A row's key is its group's `first_key` plus its fold."""

    group: int
    n_rows: int
    first_key: int
    n_folds: int
    of_folds: Choice | None

    def __call__(self, keys: pl.Series) -> pl.Series:
        fold = keys - self.first_key
        is_inside = (fold >= -1) & (fold < self.n_folds)  # Folds that go by time begin at -1.
        return is_inside if self.of_folds is None else is_inside & self.of_folds(fold)


@dataclass(frozen=True)
class Groups:
    dataset: Dataset  # It lacks the columns of `by`, and each row's key tells its group and its fold.
    labels: pl.DataFrame  # Row i has group i's label in each column of `by`, or null if it is missing.
    sizes: pl.DataFrame  # The number `n` of rows of each `group` in each `fold`.
    n_folds: int

    @classmethod
    def of(cls, dataset: Dataset, by: tuple[str, ...]) -> "Groups":
        """The columns of `by` must be the dataset's last features. Any key that a row has is its fold."""
        features = dataset.encoding.features
        if not (first := len(features) - len(by)):
            raise SchemaError(f"There is no feature to split on but {listed(list(by))}, which by= names.")
        columns = range(first, len(features))
        counts = dataset.shards.reduce(partial(_count_rows, columns, by), partial(_add_up, by))
        names = list(map(str, columns))
        # Code 0 is a missing value, whose branch comes last.
        codes = counts.select(names).unique().sort(pl.all().replace(0, None), nulls_last=True)
        labels = {
            name: features[each].values.gather(codes[str(each)].replace(0, None) - 1)
            for name, each in zip(by, columns, strict=True)
        }
        codes, n_folds = codes.with_row_index("group"), counts.select(pl.max("fold")).item() + 1
        keyed = dataset.with_keys(partial(_keys, columns, codes, n_folds)).with_features(range(first))
        return cls(keyed, pl.DataFrame(labels), counts.join(codes, on=names).drop(names), n_folds)

    def choices(self, of_folds: Choice | None) -> list[InGroup]:
        """A choice for each group that has any rows in the chosen folds."""
        sizes = self.sizes if of_folds is None else self.sizes.filter(of_folds(self.sizes["fold"]))
        return [
            InGroup(group, n_rows, group * (self.n_folds + 1), self.n_folds, of_folds)
            for group, n_rows in sizes.group_by("group").agg(pl.sum("n")).sort("group").rows()
        ]


def _codes_and_folds(columns: range, shard: Shard) -> pl.DataFrame:
    codes = pl.DataFrame({str(each): shard.codes(each).cast(pl.UInt32) for each in columns})
    return codes.with_columns(fold=pl.lit(shard.row_keys() if "key" in shard.store else 0).cast(pl.Int32))


def _count_rows(columns: range, by: tuple[str, ...], shard: Shard) -> pl.DataFrame:
    return _add_up(by, [_codes_and_folds(columns, shard).with_columns(n=pl.lit(1, pl.Int64))])


def _add_up(by: tuple[str, ...], counts: list[pl.DataFrame]) -> pl.DataFrame:
    total = pl.concat(counts).group_by(pl.exclude("n")).sum()
    if total.drop("fold", "n").n_unique() > MOST_GROUPS:
        raise LimitError(
            f"by= takes at most {MOST_GROUPS:,} groups, and there are more in {listed(list(by))}. Join rare "
            "groups first, or leave out by=, so that the tree can group them as it does any feature."
        )
    return total


def _keys(columns: range, codes: pl.DataFrame, n_folds: int, shard: Shard) -> pl.Series:
    rows = _codes_and_folds(columns, shard).join(codes, on=codes.columns[1:], maintain_order="left")
    return rows["group"].cast(pl.Int32) * (n_folds + 1) + rows["fold"]
