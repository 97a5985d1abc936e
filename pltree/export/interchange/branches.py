"""A tree of Treelite as the links and branches of a node table, which send every value the same way."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pltree.dataset.feature import Feature
from pltree.errors import OptionError
from pltree.export.interchange.libraries import Reading, cannot_match

_LESS, _AT_MOST = 2, 3  # Treelite's numbers for these comparisons.
_BY_CATEGORY = 2  # Treelite's number for this type of node.
_TINY = float(np.float32(1e-35))  # LightGBM reads a number as 0 unless it is further from 0 than this.


@dataclass(frozen=True)
class Column:
    """One input of the other library's model."""

    feature: Feature
    labels: dict[int, str] | None = None  # For a nominal feature, the label of each code.
    is_complete: bool = True  # Whether those are all the codes that the model was fitted on.


class Nodes:
    """One tree of Treelite, in breadth-first order. `nodes[name]` is one of its fields for each node."""

    def __init__(self, accessor: Any) -> None:
        self._accessor = accessor
        left, right = accessor.get_field("cleft"), accessor.get_field("cright")
        depths = [np.zeros(1, np.int32)]
        while len(inner := depths[-1][left[depths[-1]] >= 0]):
            depths.append(np.column_stack([left[inner], right[inner]]).ravel())
        self._order = np.concatenate(depths)
        self.depth = np.repeat(np.arange(len(depths)), list(map(len, depths)))
        self.inner = np.flatnonzero(left[self._order] >= 0)  # The children of inner[i] are 2i + 1 and 2i + 2.
        self.leaves = np.flatnonzero(left[self._order] < 0)

    def __getitem__(self, name: str) -> NDArray[Any]:
        """Counts and gains, which a library may not have, are then 0."""
        values: NDArray[Any] = self._accessor.get_field(name)
        return values[self._order] if len(values) else np.zeros(len(self._order))

    def listed_codes(self) -> dict[int, list[int]]:
        """The codes that each test by category lists."""
        codes, begin, end = (
            self._accessor.get_field("category_list"),
            self["category_list_begin"],
            self["category_list_end"],
        )
        tests = np.flatnonzero(self["node_type"] == _BY_CATEGORY).tolist()
        return {node: codes[begin[node] : end[node]].tolist() for node in tests}

    def leaf_vectors(self, size: int) -> NDArray[np.float64]:
        """A row for each leaf, with a column for each class."""
        starts = self["leaf_vector_begin"][self.leaves].astype(np.int64)
        vectors: NDArray[Any] = self._accessor.get_field("leaf_vector")[starts[:, None] + np.arange(size)]
        return vectors.astype(np.float64)


def branches_of(nodes: Nodes, columns: list[Column], reading: Reading) -> pl.DataFrame:
    """The columns of a node table that say what each node tests, and which values take the branch to it."""
    inner, n_nodes = nodes.inner, len(nodes.depth)
    tested, missing_left = nodes["split_index"][inner], nodes["default_left"][inner] > 0
    cuts = last_doubles_on_left(nodes["threshold"][inner], nodes["cmp"][inner], reading)
    is_nominal = np.array([each.labels is not None for each in columns])[tested]
    # A test that sends all numbers left only parts them from the missing values.
    parts_missing = ~is_nominal & (cuts == np.inf) & ~missing_left
    is_cut = ~is_nominal & ~parts_missing

    categories: list[list[str] | None] = [None] * n_nodes
    listed, lists_right = nodes.listed_codes(), nodes["category_list_right_child"]
    for i in np.flatnonzero(is_nominal).tolist():
        column, node = columns[tested[i]], int(inner[i])
        labels = column.labels or {}
        if node not in listed:  # The library took the codes for numbers.
            goes_left = {code for code in labels if code <= cuts[i]}
        else:
            goes_left = labels.keys() - listed[node] if lists_right[node] else set(listed[node])
            if missing_left[i] != lists_right[node] and not column.is_complete:
                raise _unknown_categories(column)
        sides = goes_left, labels.keys() - goes_left
        categories[2 * i + 1 : 2 * i + 3] = (sorted(labels[code] for code in side) for side in sides)
    for i in np.flatnonzero(parts_missing).tolist():
        categories[2 * i + 2] = []

    def at(places: NDArray[Any], values: pl.Series) -> pl.Series:
        return values.clear(n_nodes).scatter(places, values)

    bounds, lefts = pl.Series(cuts[is_cut]).cast(pl.String), np.flatnonzero(is_cut) * 2 + 1
    names, children = pl.Series([each.feature.name for each in columns]), np.arange(1, n_nodes)
    return pl.DataFrame(
        {
            "parent_id": at(children, pl.Series(np.repeat(inner, 2))),
            "depth": nodes.depth,
            "feature": at(inner, names.gather(tested)),
            "threshold": at(inner[~is_nominal], pl.Series(cuts[~is_nominal])),
            "lower": at(lefts + 1, bounds),
            "upper": at(lefts, bounds),
            "categories": pl.Series(categories, dtype=pl.List(pl.String)),
            "takes_missing": at(children, pl.Series(np.column_stack([missing_left, ~missing_left]).ravel())),
        }
    )


def _unknown_categories(column: Column) -> OptionError:
    """pltree sends a category that it does not know with the missing values, and so must know them all."""
    return OptionError(
        f"The model does not say which categories {column.feature.name!r} has, and it sends those that it "
        "does not list apart from missing values. Give features= as a dict from each column's name to its "
        "categories in the order of their codes, such as range(12), or to None for a number."
    )


def last_doubles_on_left(
    thresholds: NDArray[Any], comparisons: NDArray[Any], reading: Reading
) -> NDArray[np.float64]:
    """For each test, the largest double that passes it once the library has read that double in its way.

    >>> last_doubles_on_left(np.array([3.0, 3.0]), np.array([_LESS, _AT_MOST]), "float32").round(8).tolist()
    [2.99999988, 3.00000012]
    """
    if not np.isin(comparisons, [0, _LESS, _AT_MOST]).all():  # A test by category has 0.
        raise cannot_match("a model that compares by =, > or >=")
    cuts: NDArray[np.float64] = thresholds.astype(np.float64)
    cuts = np.where(comparisons == _LESS, np.nextafter(cuts, -np.inf), cuts)
    if reading == "tiny_as_zero":
        beside_zero = np.where(cuts < 0, np.nextafter(-_TINY, -np.inf), _TINY)
        return np.where(np.abs(cuts) <= _TINY, beside_zero, cuts)
    if reading == "double":
        return cuts
    with np.errstate(over="ignore"):
        nearest = cuts.astype(np.float32)
        last = np.where(nearest > cuts, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        # The doubles up to halfway to the next float are rounded to `last`, and the halfway one may be.
        halfway = (last.astype(np.float64) + np.nextafter(last, np.float32(np.inf))) / 2
        return np.where(halfway.astype(np.float32) == last, halfway, np.nextafter(halfway, -np.inf))
