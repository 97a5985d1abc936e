"""Growing on from a tree's leaves, with its splits kept.

As the rows are read, each gets as its key the node at which it ends in that tree, just as in prediction. The
engine grows a subtree from each leaf's rows, and those are grafted on. The kept splits are never put into the
dataset's codes, so they may fall inside a bin, or test a feature that the new splits may not.
"""

from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree.dataset.columns import check_columns
from pltree.dataset.dataset import Shard
from pltree.dataset.feature import Feature, is_ordered, is_ordered_enum
from pltree.dataset.roles import RoleNames, Roles, RowKey, column_names
from pltree.edit.forced_split import unreached_error
from pltree.edit.refit import cart_gains
from pltree.engine.grow import GrowthRule, grow
from pltree.engine.objectives.base import NO_CLASSES, Objective
from pltree.engine.objectives.classes import Classes
from pltree.engine.output.grown import Grown, GrownParts
from pltree.engine.rows import NodeRows, Rows
from pltree.engine.splitter import Splits
from pltree.errors import DataError, OptionError, SchemaError
from pltree.expressions import is_text
from pltree.model.assemble import breadth_first
from pltree.model.base import Model
from pltree.model.counting import Tally, with_ancestors
from pltree.model.info import Impurity
from pltree.model.nodes import BRANCH_COLUMNS, SPLIT_COLUMNS, NodeTable, node_schema
from pltree.model.shares import answering_nodes
from pltree.runtime.kernels import joined, positions, repeated, stable_order, take_rows
from pltree.runtime.progress import Report
from pltree.runtime.runs import Runs


@dataclass(frozen=True)
class _EndKey(RowKey):
    """Gives each row as its key the node at which it ends in the `model`."""

    model: NodeTable

    @classmethod
    def of(cls, model: NodeTable) -> "_EndKey":
        return cls(tuple(feature.name for feature in model.tested_features), model.leaf_id(), model)

    def __reduce__(self) -> tuple[object, ...]:
        """The expression cannot be pickled, so a Dask worker makes it anew."""
        return self.of, (self.model,)


@dataclass(frozen=True)
class Earlier:
    """A model that a fit goes on from, and what that means for the roles of the columns."""

    model: Model

    def names(self, given: RoleNames, schema: pl.Schema) -> RoleNames:
        """Add the columns that were `categorical` or `ordinal` for the tree to those roles again."""
        categorical = given.categorical_in(schema)
        ordinal = column_names(schema, given.ordinal, "ordinal", "ordinal column")
        for feature in self.model.info.features:
            found = schema.get(feature.name)
            if found is None or feature.name in (*categorical, *ordinal):
                continue
            if isinstance(found, pl.Enum) and is_ordered_enum(feature):
                ordinal.append(feature.name)
            elif feature.nominal and (feature.dtype == pl.String or feature.dtype.is_integer()):
                categorical += [feature.name] if is_text(found) or found.is_numeric() else []
        return replace(given, categorical=categorical, ordinal=ordinal)

    def roles(self, roles: Roles, schema: pl.Schema) -> Roles:
        """Refuse a tested feature that no longer means what it did."""
        tested, chosen = self.model.tested_features, {feature.name: feature for feature in roles.features}
        check_columns(tested, schema)
        for old in tested:
            if old.name == roles.target:
                raise OptionError(f"The tree to start from splits on {old.name!r}, which is now the target.")
            if not _reads_alike(old, new := chosen.get(old.name, old)):
                raise SchemaError(
                    f"The feature {old.name!r} is {_describe(new)} here, but the tree has split it as "
                    f"{_describe(old)}. Cast it first, or give it the role that it had."
                )
        return roles

    def features(self, roles: Roles) -> tuple[Feature, ...]:
        """List the fit's features, and then any others that the kept splits test."""
        chosen = {feature.name for feature in roles.features}
        info = self.model.info
        kept = (each for each in info.features if each in self.model.tested_features or each.name in info.by)
        return (*roles.features, *(each for each in kept if each.name not in chosen))


@dataclass(frozen=True)
class Start(Earlier):
    """The tree that growth starts from, and the steps that fit its splits into a learner's fit."""

    model: NodeTable
    only: int | None = None  # The one leaf that may be split, if not all may.

    def roles(self, roles: Roles, schema: pl.Schema) -> Roles:
        """Each row's key is the node at which it ends."""
        return replace(super().roles(roles, schema), key=_EndKey.of(self.model))

    def grow(
        self, rows: Rows, rule: GrowthRule, impurity: Impurity, report: Report | None
    ) -> tuple[Grown, pl.Series]:
        """Grow a subtree from each leaf.

        This returns the whole tree, with blank tests for the kept splits, and each node's id in the start,
        which is null for a new node.
        """
        ends = rows.reduce(_ends, lambda each: joined(each).unique().sort())
        if self.only is not None and self.only not in ends:
            raise unreached_error(self.only)
        rows = rows.map(partial(_group_by_end, ends), n_nodes=len(ends))
        top, classes = self._count_kept_nodes(rows, ends, rule.splitter.objective, impurity)
        at_ends = self.model.nodes[ends]
        may_grow = at_ends["is_leaf"] if self.only is None else ends == self.only
        may_grow &= at_ends["depth"] >= len(self.model.info.by)
        # Every subtree inherits the state that the whole tree's root works out from all the rows.
        of_root = top.head(1).select("root", **rule.state)
        state = {column.name: pl.lit(column[0], column.dtype) for column in of_root}
        stopping = replace(rule.stopping, can_split=rule.stopping.can_split & pl.col("may_grow"))
        rule = replace(rule, stopping=stopping, state=state | {"may_grow": pl.lit(may_grow)})
        subtrees = grow(rows, rule, report, at_ends["depth"].cast(pl.UInt32))
        if self.only is not None and subtrees.tests.is_empty():
            raise _no_split_error(self.only, rows.dataset.encoding.features[0].feature.name)

        parts = GrownParts(keeps_rows_by_class=rule.keeps_rows_by_class)
        inner = top["parent"].drop_nulls().unique().sort()
        parts.add_nodes(top.select(subtrees.nodes.columns), classes)
        blank = subtrees.tests.clear(len(inner)).with_columns(node=inner, feature=inner * 0, gain=0.0)
        parts.add_splits(Splits(blank), 0)
        parts.graft(subtrees, top["node_id"].search_sorted(ends))
        whole = parts.joined()
        origin = top["node_id"].extend_constant(None, whole.nodes.height - top.height)
        return whole.breadth_first(), origin[breadth_first(whole.nodes["parent"])]

    def restore_splits(self, model: NodeTable, origin: pl.Series) -> tuple[NodeTable, pl.Series]:
        """Put the start's splits and branches in place of the blank ones, and mark which splits those are."""
        nodes, old = model.nodes, self.model.nodes
        is_kept = (~old["is_leaf"][origin]).fill_null(False) & ~nodes["is_leaf"]
        extras = [name for name in nodes.columns if name not in node_schema(model.info)]
        if "saw_missing" in extras and "saw_missing" not in old.columns:
            old = old.with_columns(saw_missing=True)  # A tree that does not say may have seen some.

        def taken(names: list[str], is_old: pl.Series) -> pl.DataFrame:
            both = pl.concat([nodes[names], old.select(n for n in names if n in old.columns)], how="diagonal")
            return both[(origin + nodes.height).zip_with(is_old, nodes["node_id"])]

        splits = taken([*SPLIT_COLUMNS, *extras], is_kept)
        branches = taken([*BRANCH_COLUMNS, "condition"], origin.is_not_null())
        prediction = nodes["prediction"][answering_nodes(nodes)]
        model = model.with_columns(*splits, *branches, prediction)
        if model.info.unmatched == "follow_missing":
            gain = cart_gains(model).zip_with(is_kept, nodes["gain"])
            model = model.with_columns(gain=gain)
        return model, is_kept

    def _count_kept_nodes(
        self, rows: Rows, ends: pl.Series, objective: Objective, impurity: Impurity
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Count the start's nodes on the rows, as GROWN_NODES with each one's `node_id`, and as CLASSES."""
        summary, nodes = objective.summarize(rows), self.model.nodes
        if objective.is_numeric:
            own = summary.nodes.select("n_rows", "weight", "mean", "impurity", node=ends)
        else:
            own = summary.classes.rename({"n": "n_rows"}).with_columns(node=ends[summary.classes["node"]])
        pooled = Tally(impurity).pooled
        counts = pooled(with_ancestors(own, nodes["parent_id"], nodes["depth"], pooled))
        reached = counts["node"].unique().sort()
        classes = NO_CLASSES
        if isinstance(objective, Classes):
            classes = counts.select(pl.col("node").cast(pl.UInt32), "label", n="n_rows", weight="weight")
            counts = objective.summary_of(classes).nodes.with_columns(node=reached)
        parent = nodes["parent_id"].cast(pl.UInt32)
        top = nodes.select(
            "node_id",
            pl.col("depth").cast(pl.UInt32),
            root=pl.lit(0, pl.UInt32),
            parent=parent,
            branch=joined([repeated(None, 1, pl.UInt32), Runs.of_equal(parent.slice(1)).ranks]),
        ).join(counts, left_on="node_id", right_on="node", how="left", maintain_order="left")
        top = top.with_columns(pl.col("n_rows", "weight", "impurity").fill_null(0))
        answering = answering_nodes(nodes.with_columns(top["weight"]))
        return top.with_columns(pl.col("^mean$").gather(answering)), classes  # Only a number has a mean.


def without_lost_groups(tree: NodeTable) -> NodeTable:
    """A tree of `by=` that was pruned to its root has no groups left, and may grow like any other."""
    return tree.with_info(by=()) if tree.nodes.height == 1 else tree


def _reads_alike(old: Feature, new: Feature) -> bool:
    """Tell whether bounds and labels that were written for the `old` feature hold for the `new` one."""
    if old.nominal != new.nominal or old.dtype == new.dtype:
        return old.nominal == new.nominal
    if is_ordered(old) and new.dtype.is_float():
        return old.dtype.is_float() or old.dtype.is_integer()
    is_labels = old.nominal and is_text(old.dtype) and is_text(new.dtype)
    return is_labels or (old.dtype.is_integer() and new.dtype.is_integer())


def _describe(feature: Feature) -> str:
    return f"{'categories' if feature.nominal else 'ordered values'} of type {feature.dtype}"


def _no_split_error(node: int, feature: str) -> DataError:
    return DataError(
        f"The learner finds no split of node {node} on {feature!r}. The rows there may all have one target, "
        "or one value of it, or be too few for min_samples_leaf. To force a split, give at=."
    )


def _keys(rows: NodeRows) -> pl.Series:
    assert isinstance(rows.table, Shard)
    return rows.table.row_keys()[rows.columns["row"]]


def _ends(rows: NodeRows) -> pl.Series:
    return _keys(rows).unique().sort()


def _group_by_end(ends: pl.Series, rows: NodeRows) -> NodeRows:
    node = _keys(rows).replace_strict(ends, positions(len(ends)))
    order = stable_order(node)
    return NodeRows(rows.table, take_rows(rows.columns, order), Runs.of_ids(node[order], len(ends)))
