"""The coarse pass: one level's counts, with the largest child of each split found by subtraction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import polars as pl

from pltree.dataset.binning import bin_count
from pltree.dataset.encoding import Encoding
from pltree.dataset.load import Training
from pltree.engine.passes import Counter
from pltree.engine.tally import Lookup, key_dtype, per_node, places
from pltree.engine.ticks import Rulers
from pltree.runtime.budget import Budget

_ROWS_PER_BIN = 24
_CELL = ("node", "feature", "code", "label")


@dataclass(frozen=True)
class Level:
    """The open nodes of one depth, and their counts.

    `nodes` has a row for every node of that depth, open or not. Large nodes are counted in bins of
    `widths[feature]` codes, and the others by single codes.
    """

    counter: Counter
    is_large: pl.Series
    widths: Sequence[int]
    large_cells: pl.DataFrame | None
    cells: pl.DataFrame

    @property
    def nodes(self) -> pl.DataFrame:
        return self.counter.nodes

    @property
    def encoding(self) -> Encoding:
        return self.counter.training.encoding

    @property
    def budget(self) -> Budget:
        return self.counter.training.budget

    def of_node(self, name: str) -> pl.Expr:
        """A column of `nodes`, for each row of a table that has a `node`."""
        return pl.lit(self.nodes[name]).gather(pl.col("node"))

    def inheritance(self) -> "Inheritance | None":
        if self.large_cells is None:
            return None
        return Inheritance(
            self.large_cells, self.is_large, self.widths, self.counter.rulers, self.nodes["n_rows"]
        )


@dataclass(frozen=True)
class Inheritance:
    """What the next level needs of this one. It holds no rows, so that those can be freed."""

    cells: pl.DataFrame
    is_large: pl.Series
    widths: Sequence[int]
    rulers: Rulers
    n_rows: pl.Series

    def without(self, parents: pl.Series) -> "Inheritance":
        """For parents with a child whose rows are gone, and so can be neither counted nor subtracted."""
        return replace(self, is_large=self.is_large.clone().scatter(parents, False))


def plan_level(training: Training, nodes: pl.DataFrame, coarsen: bool) -> tuple[pl.Series, list[int], int]:
    """Which nodes are large, the widths of their bins, and at most how many cells the level will have."""
    encoding, budget = training.encoding, training.budget
    n_rows = nodes["n_rows"] * nodes["is_open"].cast(pl.Int64)
    is_large = n_rows >= budget.few_rows
    large_rows = int(n_rows.filter(is_large).sum())
    if large_rows * len(encoding.columns) < budget.few_values:
        is_large, large_rows = is_large & False, 0
    n_large = int(is_large.sum())
    small_cells = (int(n_rows.sum()) - large_rows) * len(encoding.columns)
    # Where the counts by code are few, the fine pass would cost more than it saves.
    by_code = sum(min(large_rows, n_large * codes.count) for codes in encoding.columns)
    coarsen &= by_code * 3 > budget.few_values or large_rows * len(encoding.columns) > 100 * budget.few_values
    bins = budget.most_bins
    while True:
        widths = [
            1 if codes.feature.nominal or not coarsen else _power_of_two((codes.count - 1) / bins)
            for codes in encoding.columns
        ]
        cells = small_cells + sum(
            min(large_rows, n_large * encoding.n_classes * (codes.count // width + 1))
            for codes, width in zip(encoding.columns, widths, strict=True)
        )
        if bins <= budget.least_bins or (
            large_rows >= n_large * bins * _ROWS_PER_BIN and cells <= budget.cells
        ):
            return is_large, widths, cells
        bins //= 2


def _power_of_two(at_least: float) -> int:
    return 1 << max(0, -int(-at_least // 1) - 1).bit_length()


def count_level(
    training: Training,
    nodes: pl.DataFrame,
    is_large: pl.Series,
    widths: list[int],
    parents: Inheritance | None,
) -> Level:
    rulers = Rulers.fitted(nodes, training.encoding.weighted)
    node = nodes["node"]
    direct, heirs, siblings = is_large, None, None
    # Bins widen once they hold few rows, and then subtraction would save little anyway.
    if parents is not None and is_large.any() and widths == parents.widths:
        is_heir, in_family = _find_heirs(nodes, is_large, parents)
        if is_heir.any():
            rulers = rulers.inherited(parents.rulers, nodes["parent"], in_family)
            heirs, siblings = nodes.filter(is_heir), in_family & ~is_heir
            direct = (is_large & ~is_heir) | (siblings & (nodes["n_rows"] > 0))

    counter = Counter(training, nodes, rulers)
    large_cells, pieces = None, []
    if direct.any():
        large_cells = counter.count_bins(node.filter(direct), widths)
        if parents is not None and heirs is not None and siblings is not None:
            taken = large_cells.filter(siblings[large_cells["node"]])
            rest = _subtract(parents, heirs, nodes, taken, training.encoding)
            large_cells = pl.concat([large_cells.filter(is_large[large_cells["node"]]), rest], rechunk=True)
        pieces.append(large_cells)
    if (is_small := nodes["is_open"] & ~is_large).any():
        pieces.append(counter.count_bins(node.filter(is_small), [1] * len(widths)))
    return Level(counter, is_large, widths, large_cells, pl.concat(pieces))


def _find_heirs(
    nodes: pl.DataFrame, is_large: pl.Series, parents: Inheritance
) -> tuple[pl.Series, pl.Series]:
    """The children whose cells are their parent's less their siblings', and the members of their families."""
    parent, n_rows = nodes["parent"], pl.col("n_rows")
    family = nodes.select("parent", "node", "n_rows", "is_open").with_columns(
        is_large=is_large,
        suits=parents.rulers.suit(parent, nodes) | ~pl.col("is_open"),
        parent_rows=parents.n_rows[parent],
        was_large=parents.is_large[parent],
    )
    is_heir = (
        (pl.col("node") == pl.col("node").max_by("n_rows").over("parent"))
        & pl.col("is_large")
        & pl.col("was_large")
        & pl.col("suits").all().over("parent")
        # Not so where rows were divided among the branches.
        & (n_rows.sum().over("parent") == pl.col("parent_rows"))
        & (2 * n_rows >= pl.col("parent_rows"))
        & (n_rows < pl.col("parent_rows"))
    )
    found = family.with_columns(is_heir=is_heir).select(
        "is_heir", in_family=pl.col("is_heir").any().over("parent")
    )
    return found["is_heir"], found["in_family"]


def _subtract(
    parents: Inheritance, heirs: pl.DataFrame, nodes: pl.DataFrame, siblings: pl.DataFrame, encoding: Encoding
) -> pl.DataFrame:
    """Each of the siblings' cells is one of their parent's, so what is left keeps the parent's order."""
    family_of = per_node(len(parents.n_rows), heirs["parent"], places(heirs.height), heirs.height)
    bins = [
        bin_count(codes.count, width) for codes, width in zip(encoding.columns, parents.widths, strict=True)
    ]
    size = heirs.height * sum(bins) * encoding.n_classes
    dtype = key_dtype(size)
    first_bin = pl.Series(list(accumulate(bins, initial=0)), dtype=dtype)
    width = pl.Series(parents.widths, dtype=pl.UInt32)

    def key_of(cells: pl.DataFrame, family: pl.Series) -> pl.Series:
        place = first_bin[cells["feature"]] + cells["code"] // width[cells["feature"]]
        return (family.cast(dtype) * sum(bins) + place) * encoding.n_classes + cells["label"]

    whole = parents.cells.filter(family_of[parents.cells["node"]] < heirs.height)
    family = family_of[whole["node"]]
    taken = siblings.drop(_CELL).with_columns(
        key=key_of(siblings, family_of[nodes["parent"]][siblings["node"]])
    )
    if nodes["branch"].max() != 1:
        taken = taken.group_by("key").sum()
    keys = taken.drop_in_place("key")
    row = Lookup(keys, places(len(keys)) + 1, size=size, default=0, uses=whole.height)[key_of(whole, family)]
    rest = whole.with_columns(
        *(whole[sums.name] - pl.concat([pl.Series([0]), sums], rechunk=True)[row] for sums in taken),
        node=heirs["node"][family],
    )
    return rest.filter(rest["n"] > 0)
