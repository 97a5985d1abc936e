"""What an incremental learner remembers. A state is never changed: an update makes a new one."""

from dataclasses import dataclass

import polars as pl

from pltree.dataset.encoding import Codes, Encoding
from pltree.dataset.roles import Roles
from pltree.engine.criteria import ENTROPY
from pltree.engine.grown import Grown
from pltree.engine.tally import per_node, places
from pltree.runtime.shards import code_name

_ID = pl.UInt32()
NODES = pl.Schema({"parent": _ID, "code": _ID, "depth": _ID, "feature": _ID, "gain": pl.Float64()})
CELLS = pl.Schema(
    {"node": _ID, "feature": _ID, "code": _ID, "label": _ID, "n": pl.Int64(), "w": pl.Float64()}
)


@dataclass(frozen=True)
class Vocabulary:
    """The levels and classes seen so far, sorted, so that ties never follow the order of arrival."""

    roles: Roles
    levels: tuple[pl.Series, ...]  # By feature. Code 0 is a missing value, and code i is level i - 1.
    classes: pl.Series

    @property
    def code_names(self) -> list[str]:
        return [code_name(index) for index in range(len(self.levels))]

    @property
    def n_codes(self) -> int:
        """Every code of every feature is below this."""
        return 1 + max(map(len, self.levels))

    def encoding(self, rows: pl.DataFrame) -> Encoding:
        """How the engine is to read `rows`. They are always weighted, since one may stand for many."""
        columns = tuple(
            Codes(feature, levels, "exact", has_missing=True)
            for feature, levels in zip(self.roles.features, self.levels, strict=True)
        )
        bytes_per_row = int(rows.estimated_size()) // rows.height
        return Encoding(columns, self.classes, 1.0, True, rows.height, float(rows["w"].sum()), bytes_per_row)


@dataclass(frozen=True)
class State:
    """Row i of `nodes` is node i, which comes after its parent and takes the rows that have its `code`.

    `cells` counts the rows that each node has seen. `rows` has each feature's code, the class `y`, the leaf
    `node`, and the number `n` and weight `w` of the rows that it stands for. ID4 leaves it empty.
    """

    vocabulary: Vocabulary
    nodes: pl.DataFrame
    cells: pl.DataFrame
    rows: pl.DataFrame
    distinct_rows: int = 0  # The height of `rows` when its repeats were last merged.

    @classmethod
    def empty(cls, vocabulary: Vocabulary, like: pl.DataFrame) -> "State":
        root = NODES.to_frame().clear(1).with_columns(depth=pl.lit(0, _ID))
        return cls(vocabulary, root, CELLS.to_frame(), like.clear())

    def totals(self) -> tuple[int, float]:
        """The number and the weight of all rows so far."""
        node, feature = self.cells["node"], self.cells["feature"]
        at_root = self.cells.filter((node == 0) & (feature == 0))
        return int(at_root["n"].sum()), float(at_root["w"].sum())


def class_counts(cells: pl.DataFrame) -> pl.LazyFrame:
    """node, label, n and w. The cells of any one feature count each row of a node once."""
    return cells.lazy().filter(pl.col("feature") == 0).group_by("node", "label").agg(pl.sum("n", "w"))


def merge_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by(pl.exclude("n", "w")).sum()[rows.columns].rechunk()


def to_grown(state: State) -> Grown:
    """The tree as the engine would have left it: siblings adjacent, in order, with missing values last."""
    order = state.nodes.select(pl.arg_sort_by("parent", pl.col("code") - 1)).to_series()  # 0 wraps round.
    node = places(len(order))
    number = per_node(len(order) - 1, order, node, None)
    nodes = state.nodes[order]
    parent = number[nodes["parent"]]
    is_first = parent.ne_missing(parent.shift())
    branch = node - node.set(~is_first, None).forward_fill()

    weight = pl.col("weight")
    classes = class_counts(state.cells).select(
        "label", "n", node=pl.lit(number).gather(pl.col("node")), weight="w"
    )
    sorted_classes = classes.sort("node", "label").collect(engine="in-memory")
    summary = (
        sorted_classes.lazy()
        .with_columns(term=ENTROPY.term(weight / weight.sum().over("node"), pl.lit(1.0)))
        .group_by("node", maintain_order=True)
        .agg(weight.sum(), n_rows=pl.sum("n"), impurity=pl.sum("term").abs())
        .collect(engine="in-memory")
    )
    tests = pl.DataFrame([node.alias("node"), nodes["feature"], nodes["gain"]]).drop_nulls("feature")
    return Grown(
        summary.hstack([parent.alias("parent"), branch.alias("branch"), nodes["depth"]]),
        sorted_classes,
        tests,
        pl.DataFrame({"node": parent, "code": nodes["code"], "branch": branch}).slice(1),
    )
