"""What an incremental learner remembers. A state is never changed: an update makes a new one."""

from dataclasses import dataclass

import polars as pl

from pltree.dataset.encoding import Codes, Encoding, code_name
from pltree.dataset.roles import Roles
from pltree.engine.objectives.classes import Entropy
from pltree.engine.output.grown import Grown
from pltree.engine.splitter import SPLITS
from pltree.runtime.kernels import inverse, positions

NODES = pl.Schema(
    {
        "parent": pl.UInt32(),  # Row i is node i, which comes after its parent. Null at the root.
        "code": pl.UInt32(),  # The category of the parent's feature that leads here.
        "depth": pl.UInt32(),  # The number of the node's ancestors.
        "feature": pl.UInt32(),  # The feature that the node tests. It is null at a leaf.
        "gain": pl.Float64(),  # The score of that test.
    }
)
COUNTS = pl.Schema(
    {
        "node": pl.UInt32(),  # Every node counts the rows that it has seen, by every feature.
        "feature": pl.UInt32(),  # The feature's position.
        "code": pl.UInt32(),  # The feature's category, or 0 if it is missing.
        "label": pl.UInt32(),  # The class.
        "n": pl.Int64(),  # How many rows at the node had this category and class.
        "w": pl.Float64(),  # The weight of those rows.
    }
)


@dataclass(frozen=True)
class Vocabulary:
    """The categories and classes seen so far, sorted, so that ties never follow the order of arrival."""

    roles: Roles
    categories: tuple[pl.Series, ...]  # Each feature's labels. Code 0 is missing, and code i is label i - 1.
    classes: pl.Series

    @property
    def code_names(self) -> list[str]:
        return [code_name(index) for index in range(len(self.categories))]

    @property
    def labels_by_column(self) -> dict[str, pl.Series]:
        return {"y": self.classes, **dict(zip(self.code_names, self.categories, strict=True))}

    @property
    def n_codes(self) -> int:
        """A number that every code of every feature is below."""
        return 1 + max(map(len, self.categories))

    @property
    def encoding(self) -> Encoding:
        pairs = zip(self.roles.features, self.categories, strict=True)
        return Encoding(tuple(Codes(*pair, "category", has_missing=True) for pair in pairs), self.classes)


@dataclass(frozen=True)
class State:
    """The tree so far, as a NODES table, with its COUNTS and the rows that are kept.

    `rows` has each feature's code, the class `y`, the leaf `node`, and the number `n` and weight `w` of the
    rows that it stands for. ID4 leaves it empty.
    """

    vocabulary: Vocabulary
    nodes: pl.DataFrame
    counts: pl.DataFrame
    rows: pl.DataFrame
    distinct_rows: int = 0  # The height of `rows` when its repeats were last merged.

    @classmethod
    def empty(cls, vocabulary: Vocabulary, like: pl.DataFrame) -> "State":
        root = NODES.to_frame().clear(1).with_columns(depth=pl.lit(0, pl.UInt32))
        return cls(vocabulary, root, COUNTS.to_frame(), like.clear())

    def totals(self) -> tuple[int, float]:
        """The number and the weight of all rows so far."""
        node, feature = self.counts["node"], self.counts["feature"]
        at_root = self.counts.filter((node == 0) & (feature == 0))
        return int(at_root["n"].sum()), float(at_root["w"].sum())


def _class_counts(counts: pl.DataFrame) -> pl.LazyFrame:
    """Sum `n` and `w` by node and class, from one feature, whose counts hold each row of a node once."""
    return counts.lazy().filter(pl.col("feature") == 0).group_by("node", "label").agg(pl.sum("n", "w"))


def merge_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by(pl.exclude("n", "w")).sum()[rows.columns].rechunk()


def to_grown(state: State) -> Grown:
    """Arrange the tree as the engine would: siblings adjacent and in order, with missing values last."""
    order = state.nodes.select(pl.arg_sort_by("parent", pl.col("code") == 0, "code")).to_series()
    node, number, nodes = positions(len(order)), inverse(order), state.nodes[order]
    parent = number[nodes["parent"]]
    branch = node - node.set(parent.eq_missing(parent.shift()), None).forward_fill()
    classes = _class_counts(state.counts).select(
        pl.lit(number).gather(pl.col("node")).alias("node"), "label", "n", weight="w"
    )
    summary = Entropy(None).summary_of(classes.sort("node", "label").collect(engine="in-memory"))
    tests = pl.DataFrame([node.alias("node"), nodes["feature"], nodes["gain"]]).drop_nulls("feature")
    return Grown(
        summary.nodes.hstack([parent.alias("parent"), branch.alias("branch"), nodes["depth"]]),
        summary.classes,
        pl.concat([SPLITS.to_frame(), tests], how="diagonal", rechunk=True),
        pl.DataFrame({"node": parent, "code": nodes["code"], "branch": branch}).slice(1),
    )
