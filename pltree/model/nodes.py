"""The node table, which is a tree: its columns, and how it answers.

A tree predicts by a native expression. The walk takes over in a tree that is too deep to plan, and for the
rows that C4.5 divides.
"""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import polars as pl

from pltree.dataset.columns import Dtypes
from pltree.errors import OptionError, is_whole
from pltree.expressions import look_up
from pltree.io.parts import bytes_of
from pltree.model.base import Model, Summands
from pltree.model.conditions import counted
from pltree.model.info import ModelInfo
from pltree.model.likeliest import Decision
from pltree.model.planning import batch_step, with_dtypes, zero_for_each_row
from pltree.model.routing import native
from pltree.model.routing.blend import Blend, OfShares, with_changes
from pltree.model.routing.flat import fractions_of
from pltree.model.shares import answering_nodes, long_shares, proba_of_counts, spread_classes
from pltree.runtime.kernels import frame_of, joined, positions, scattered, true_positions

# The columns that describe a node's own split. They are null at a leaf.
SPLIT_COLUMNS = ("feature", "threshold", "gain")
# The columns that describe the branch that leads to a node. They are null at the root.
BRANCH_COLUMNS = ("lower", "upper", "categories", "takes_missing")

# A table that is smaller in both ways would save too little to repay the calls that unpack it.
_LEAST_NODES_TO_PACK, _LEAST_BYTES_TO_PACK = 2_000, 1_000_000


def node_schema(info: ModelInfo) -> pl.Schema:
    """The columns of a node table.

    A node's *answer* is its `prediction` and `proba`, which may be shrunk, smoothed or bounded. Its
    `class_counts` and `mean` always describe its own rows.
    """
    label = pl.Float64() if info.classes is None else info.classes.dtype
    return pl.Schema(
        {
            "node_id": pl.Int64(),
            "parent_id": pl.Int64(),
            "depth": pl.Int64(),
            "is_leaf": pl.Boolean(),
            "feature": pl.String(),
            "threshold": pl.Float64(),
            "gain": pl.Float64(),
            "condition": pl.String(),
            "lower": pl.String(),
            "upper": pl.String(),
            "categories": pl.List(pl.String),
            "takes_missing": pl.Boolean(),
            "n_rows": pl.Int64(),
            "weight": pl.Float64(),
            "impurity": pl.Float64(),
            "prediction": label,
            "class_counts": pl.List(pl.Struct({"label": label, "weight": pl.Float64})),
            "mean": pl.Float64(),
            "proba": pl.List(pl.Struct({"label": label, "probability": pl.Float64})),
        }
    )


@dataclass(frozen=True, eq=False)
class NodeTable(Model):
    """Row i of `nodes` is node i, with the columns of `node_schema` and then any of the learner's own."""

    table: pl.DataFrame | bytes  # The nodes, or their compressed Arrow IPC file if the tree is `packed`.
    info: ModelInfo

    kind = "tree"

    @cached_property
    def nodes(self) -> pl.DataFrame:
        return self.columns()

    def columns(self, *names: str) -> pl.DataFrame:
        """The named columns of `nodes`, or all. Unlike `nodes`, they are not kept if the tree is packed."""
        table = self.table
        if isinstance(table, bytes):
            table = pl.read_ipc(table, columns=list(names) or None).rechunk()
        return frame_of({name: table[name] for name in names}) if names else table

    def without(self, *names: str) -> "NodeTable":
        """The tree less some large columns, for work that needs none of them."""
        table = self.table
        every = pl.read_ipc_schema(io.BytesIO(table)) if isinstance(table, bytes) else table.columns
        return NodeTable(self.columns(*(name for name in every if name not in names)), self.info)

    def packed(self) -> "NodeTable":
        """The same tree in a fraction of the memory, for an ensemble, which seldom needs a whole table."""
        if isinstance(self.table, bytes):
            return self
        if self.table.height < _LEAST_NODES_TO_PACK and self.table.estimated_size() < _LEAST_BYTES_TO_PACK:
            return self
        self.table.write_ipc(file := io.BytesIO(), compression="zstd", record_batch_size=self.table.height)
        return NodeTable(file.getvalue(), self.info)

    def unpacked(self) -> "NodeTable":
        """A tree to work on and then drop, since a packed one keeps its `nodes` once they are asked for."""
        return NodeTable(self.columns(), self.info) if isinstance(self.table, bytes) else self

    @property
    def n_bytes(self) -> int:
        return len(self.table) if isinstance(self.table, bytes) else bytes_of(self.table)

    def with_columns(self, *columns: pl.Series | pl.Expr, **named: pl.Series | pl.Expr) -> "NodeTable":
        return NodeTable(self.nodes.with_columns(*columns, **named), self.info)

    @cached_property
    def depth(self) -> int:
        return int(self.columns("depth")["depth"][-1])

    @property
    def n_leaves(self) -> int:
        return int(self.columns("is_leaf")["is_leaf"].sum())

    def test_tables(self, *columns: str) -> Iterator[pl.DataFrame]:
        yield self.columns(*columns)

    def node_sizes(self) -> tuple[str, pl.Series]:
        """Each node's "rows", or its "weight" if the tree has only that, as those of XGBoost do."""
        n_rows, weight = self.columns("n_rows", "weight")
        return ("weight", weight) if weight[0] and not n_rows[0] else ("rows", n_rows)

    @property
    def size(self) -> str:
        unit, sizes = self.node_sizes()
        rows = f", {counted(sizes[0], 'row', 'rows')}" * (unit == "rows")
        return f"{counted(self.n_leaves, 'leaf', 'leaves')}, depth {self.depth:,}{rows}"

    def stored(self) -> tuple[Iterator[pl.DataFrame], dict[str, Any]]:
        return (tree.columns() for tree in [self]), {"kind": "tree"}

    def checked_node(self, node: Any) -> int:
        """The node id that a user gave, as an int. Anything that is no node of this tree is refused."""
        if not (is_whole(node) and 0 <= node <= self.nodes.height - 1):
            raise OptionError(
                f"This tree has no node {node!r}: its node ids run from 0 to {self.nodes.height - 1}."
            )
        return int(node)

    # Each node's answer

    def class_ids(self) -> pl.Series:
        """The position of each node's `prediction` among the classes."""
        return self.info.class_ids(self.columns("prediction")["prediction"]).cast(pl.UInt32)

    def class_shares(self) -> pl.DataFrame:
        """`node`, `class_id` and `share`, for the classes that each node's answer gives a chance."""
        return long_shares(self.columns("proba")["proba"], self.info)

    def class_share(self, class_id: int) -> pl.Series:
        """One class's probability at each node."""
        shares = self.class_shares().filter(class_id=class_id)
        return scattered(self.nodes.height, shares["node"], shares["share"], 0.0)

    def confidence(self) -> pl.Series:
        """The probability of each node's own prediction."""
        return _share_of(self.class_ids(), self.class_shares().rename({"node": "row"}))

    def summands(self, class_id: int | None) -> Summands:
        if class_id is None:
            return Summands([self], [self.nodes["prediction"]])
        actual = self.predict_share(class_id) if self.info.is_smoothed else None
        return Summands([self], [self.class_share(class_id)], actual=actual)

    @property
    def blends(self) -> bool:
        """Whether the tree divides rows that no branch takes. If not, a row's last node gives its answer."""
        return self.info.unmatched == "blend"

    @cached_property
    def blend(self) -> Blend:
        """How divided rows are answered. It is only for a tree that `blends`."""
        nodes, info = self.nodes, self.info
        fractions = fractions_of(nodes["parent_id"], nodes["weight"])
        decision = Decision(info.tie, costs=info.costs)
        if not info.is_smoothed:
            return Blend(fractions, self.class_shares(), len(info.class_list), decision)
        shares = long_shares(proba_of_counts(nodes), info)
        shares = shares.with_columns(
            weight=shares["share"] * nodes["weight"][answering_nodes(nodes)][shares["node"]]
        )
        root = long_shares(nodes["class_counts"].head(1), info).with_columns(
            pl.col("share") / pl.sum("share")
        )
        if info.costs is None:  # The commonest class wins a tie.
            decision = replace(decision, favoured=decision.of_table(root.rename({"node": "row"}))[0])
        prior = root.select("class_id", root="share")
        return Blend(fractions, shares, len(info.class_list), decision, prior, nodes["weight"][0])

    # Walking a frame that is in memory

    def ends(self, rows: pl.DataFrame) -> pl.Series:
        """The node at which each row ends, as in `leaf_id`. `rows` must begin with the `tested_features`."""
        found = (
            end for some in self.routes.in_slices(rows) for _, end in self.routes.ends(some, [self.depth])
        )
        return joined(found)

    def visits(self, rows: pl.DataFrame, node: pl.Series) -> Iterator[pl.DataFrame]:
        """`Walk.visits` from each row's `node` on, in a tree that `blends`. `rows` is as for `ends`."""
        codes = self.routes.coded(rows, len(node))
        return self.routes.walk.visits(codes, positions(len(node)), node, self.blend.fractions)

    # Expressions

    def leaf_id(self) -> pl.Expr:
        """The leaf that each row reaches, or the inner node at which no single branch takes it."""
        return self._answer(lambda node: node.cast(pl.Int64))

    def predict(self) -> pl.Expr:
        if self.blends:
            return super().predict()
        return self._answer(partial(look_up, self.nodes["prediction"].cast(self.info.answer_dtype)))

    def predict_class_id(self) -> pl.Expr:
        return self._answer(
            partial(look_up, self.class_ids()), lambda shares: self.blend.decision.of_table(shares)
        )

    def predict_share(self, class_id: int) -> pl.Expr:
        if self.blends:
            return super().predict_share(class_id)
        return self._answer(partial(look_up, self.class_share(class_id)))  # The other classes can be skipped.

    def predict_proba(self) -> pl.Expr:
        names, shares = self.info.class_names, self.class_shares()

        def at_node(node: pl.Expr) -> pl.Expr:
            if not native.is_worth_hashing(len(self.nodes) * len(names), len(shares)):
                return look_up(spread_classes(shares, "node", len(self.nodes), names), node)
            by_class = shares.partition_by("class_id", as_dict=True)
            listed = (by_class.get((k,), shares.clear()) for k in range(len(names)))
            fields = [
                pl.field("node").replace_strict(rows["node"], rows["share"], default=0.0).alias(name)
                for name, rows in zip(names, listed, strict=True)
            ]
            return pl.struct(node=node).struct.eval(fields)

        def of_shares(shares: pl.DataFrame) -> pl.Series:
            return spread_classes(self.blend.probabilities(shares), "row", shares["row"].n_unique(), names)

        return self._answer(at_node, of_shares)

    def vote(self) -> pl.Expr:
        """The tree's vote in an ensemble: its `class_id`, and that class's probability as `vote`."""

        def of_shares(shares: pl.DataFrame) -> pl.Series:
            class_id = self.blend.decision.of_table(shares)
            return frame_of(
                {"class_id": class_id, "vote": _share_of(class_id, self.blend.probabilities(shares))}
            ).to_struct()

        by_node = frame_of({"class_id": self.class_ids(), "vote": self.confidence()}).to_struct()
        return self._answer(partial(look_up, by_node), of_shares)

    def _answer(self, at_node: Callable[[pl.Expr], pl.Expr], of_shares: OfShares | None = None) -> pl.Expr:
        """An expression for each row's answer, which `at_node` makes from the node where the row ends.

        If the tree divides the row at that node, `of_shares` makes the answer from its blended shares.
        """
        features = self.tested_features

        def build(dtypes: Dtypes) -> pl.Expr:
            node = zero_for_each_row(features, dtypes)
            if self.depth > native.DEEPEST_PLAN:
                node = batch_step(features, node, self.ends, pl.UInt32())
            elif self.depth:
                node = native.end_node(self.routes, self.nodes, node, dtypes)
            if of_shares is None or not (self.blends and self.depth):
                return at_node(node)
            answer = at_node(pl.col("node"))
            dtype = pl.DataFrame(schema={"node": pl.Int64}).select(answer).dtypes[0]
            return batch_step(features, node, partial(self._with_divided_rows, answer, of_shares), dtype)

        return with_dtypes(features, build)

    def _with_divided_rows(self, answer: pl.Expr, of_shares: OfShares, rows: pl.DataFrame) -> pl.Series:
        """`answer` for a batch of rows with their `node`, but `of_shares` for those at an inner node."""
        answers = rows.select(answer).to_series()
        divided = true_positions(~self.nodes["is_leaf"][rows["node"]])
        if divided.is_empty():
            return answers
        rows = rows[divided]
        codes, node = self.routes.coded(rows, rows.height), rows["node"].cast(pl.UInt32)
        blended = self.blend.answers(self.routes.walk, codes, positions(rows.height), node, of_shares)
        return with_changes(answers, divided, blended)


def _share_of(class_id: pl.Series, shares: pl.DataFrame) -> pl.Series:
    """For each `row` of a long table of shares, its share of the class that `class_id` has for that row."""
    own = shares.filter(shares["class_id"] == class_id[shares["row"]])
    return scattered(len(class_id), own["row"], own["share"], 0.0)
