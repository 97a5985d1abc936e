"""The tree of a node table that a user has edited, for `tree.with_nodes`.

The table is compared with the tree's own, so only what was changed is read from it. A change to one branch
carries over to its siblings, unless those were changed too.
"""

import math
from dataclasses import replace
from typing import Any

import polars as pl

from pltree.dataset.columns import labels
from pltree.dataset.feature import Feature, declared_labels, is_ordered, is_ordered_enum
from pltree.edit.collapse import surviving_nodes
from pltree.edit.split_points import bound_of
from pltree.errors import OptionError, first_few
from pltree.model.assemble import assemble
from pltree.model.bounds import values_of_labels
from pltree.model.info import ModelInfo
from pltree.model.nodes import BRANCH_COLUMNS, SPLIT_COLUMNS, NodeTable
from pltree.model.routing.blend import with_changes
from pltree.model.storage.tree_checks import check_trees

Node = dict[str, Any]  # One row of the node table.
Changes = dict[str, dict[int, Any]]  # By column and then by node, the new value of each changed cell.

_EDITABLE = ("threshold", "categories", "takes_missing", "prediction")


def with_nodes(tree: NodeTable, table: pl.DataFrame) -> NodeTable:
    table = _checked_table(tree, table)
    becomes_leaf, survives = _cut_back(tree, table["node_id"])
    changes = _changes(tree, table.filter(survives[table["node_id"]]), becomes_leaf)

    if lost := [node for node in changes["threshold"] if becomes_leaf[node]]:
        raise _cannot(
            lost[0], "threshold", "Its children are not in the table. Give all the nodes that stay."
        )
    nodes = _with_edited_splits(tree, changes)
    for node in changes.pop("condition", ()):
        if nodes[BRANCH_COLUMNS].row(node) == tree.nodes[BRANCH_COLUMNS].row(node):
            raise _cannot(node, "condition", "Change the parent's threshold, or this node's categories.")
    for node, answer in changes["prediction"].items():
        _check_answer(node, answer, becomes_leaf[node] or nodes["is_leaf"][node], tree.info)
    nodes = _with_cells(nodes, "prediction", changes["prediction"])
    for name in changes.keys() - set(_EDITABLE):
        for node, value in changes[name].items():
            if name not in ("lower", "upper") or value != nodes[name][node]:
                raise _cannot(node, name, f"Only {', '.join(_EDITABLE)} can be changed.")
    try:
        check_trees(NodeTable(nodes, tree.info))
    except ValueError as fault:
        raise OptionError(f"The edited table is no tree: {fault}.") from None
    if survives.all() and not any(changes[name] for name in _EDITABLE):
        return tree
    is_edited = tree.info.has_edited_answers or bool(changes["prediction"])
    return assemble(nodes.filter(survives), replace(tree.info, validation=None, has_edited_answers=is_edited))


def _cannot(node: int, column: str, reason: str) -> OptionError:
    return OptionError(f"At node {node}, the change to {column!r} cannot be made. {reason}")


def _checked_table(tree: NodeTable, table: pl.DataFrame) -> pl.DataFrame:
    """The table in the types of the tree's own. Any columns that are absent count as unchanged."""
    if "node_id" not in table.columns:
        raise OptionError("The edited table needs the column 'node_id'. Start from pl.DataFrame(tree.nodes).")
    if others := [name for name in table.columns if name not in tree.nodes.columns]:
        raise OptionError(
            f"A node table has no column {others[0]!r}. If it holds an edit, give it the name of the column "
            f"to change, which is one of {', '.join(_EDITABLE)}. Otherwise drop it."
        )
    columns = []
    for name, dtype in tree.nodes.schema.items():
        if name not in table.columns:
            continue
        try:
            columns.append(cast := table[name].cast(dtype))
        except pl.exceptions.PolarsError as error:
            raise OptionError(f"The column {name!r} must be {dtype}, not {table[name].dtype}.") from error
        if table[name].dtype.is_float() and dtype.is_integer() and (is_rounded := cast != table[name]).any():
            raise _cannot(table["node_id"].filter(is_rounded)[0], name, "It must be a whole number.")
    table = pl.DataFrame(columns)
    ids = table["node_id"]
    if len(unknown := ids.filter(~ids.is_between(0, len(tree.nodes) - 1).fill_null(False))):
        raise _cannot(unknown[0], "node_id", "The tree has no such node. To add nodes, use tree.split.")
    if len(repeated := ids.filter(ids.is_duplicated())):
        raise _cannot(repeated[0], "node_id", "It is in the table twice.")
    if 0 not in ids:
        raise _cannot(0, "node_id", "The root must stay.")
    return table


def _cut_back(tree: NodeTable, kept: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Mark the nodes whose children were filtered out, and the nodes that survive, by lying below none."""
    parents, is_kept = tree.nodes["parent_id"], tree.nodes["node_id"].is_in(kept.implode())
    lost_a_child = tree.nodes["node_id"].is_in(parents.filter(~is_kept).implode())
    kept_a_child = tree.nodes["node_id"].is_in(parents.filter(is_kept).implode())
    survives = pl.Series(surviving_nodes(parents, lost_a_child.to_list()))
    if len(uneven := (lost_a_child & kept_a_child & survives).arg_true()):
        children = (parents == uneven[0]).arg_true().to_list()
        raise _cannot(
            uneven[0],
            "node_id",
            f"Some rows would have no branch. Keep or filter out all its children: {first_few(children)}.",
        )
    return lost_a_child, survives


def _changes(tree: NodeTable, table: pl.DataFrame, becomes_leaf: pl.Series) -> Changes:
    ids = table["node_id"]
    changes: Changes = {name: {} for name in _EDITABLE}
    for new in table:
        is_changed = new.ne_missing(tree.nodes[new.name][ids])
        if new.name in (*SPLIT_COLUMNS, "is_leaf"):  # A node that is cut back has no split to speak of.
            is_changed &= ~(becomes_leaf[ids] & (new.is_null() | (new.name == "is_leaf")))
        changes[new.name] = dict(zip(ids.filter(is_changed), new.filter(is_changed).to_list(), strict=True))
    return changes


def _with_cells(nodes: pl.DataFrame, column: str, cells: dict[int, Any]) -> pl.DataFrame:
    if not cells:
        return nodes
    values = pl.Series(list(cells.values()), dtype=nodes[column].dtype)
    return nodes.with_columns(with_changes(nodes[column], pl.Series(list(cells)), values).alias(column))


def _with_edited_splits(tree: NodeTable, changes: Changes) -> pl.DataFrame:
    nodes, features = tree.nodes, {feature.name: feature for feature in tree.info.features}
    parents = set(changes["threshold"])
    for name in "categories", "takes_missing":
        if 0 in changes[name]:
            raise _cannot(0, name, "It describes the branch into a node, and the root has none.")
        parents.update(nodes["parent_id"][node] for node in changes[name])
    edited: list[Node] = []
    for parent in sorted(parents):
        branches = nodes.filter(parent_id=parent).select("node_id", *BRANCH_COLUMNS).to_dicts()
        if not branches:
            raise _cannot(parent, "threshold", "It is a leaf. To split it, use tree.split.")
        feature = features[nodes["feature"][parent]]
        if parent in changes["threshold"]:
            _move_cut(parent, changes["threshold"][parent], branches, feature)
        _move_missing(branches, changes["takes_missing"], tree.info)
        _move_labels(branches, changes["categories"], feature)
        for branch in branches:
            if branch["categories"] == [] and not branch["takes_missing"]:
                column = "takes_missing" if is_ordered(feature) else "categories"
                raise _cannot(branch["node_id"], column, "No value would take its branch.")
        edited += branches
    for name in BRANCH_COLUMNS:
        nodes = _with_cells(nodes, name, {branch["node_id"]: branch[name] for branch in edited})
    cuts = {each["node_id"]: each["upper"] for each in edited}
    first_child = nodes["parent_id"].search_sorted
    moved = {parent: float(cuts[first_child(parent, "left")]) for parent in changes["threshold"]}
    nodes = _with_cells(nodes, "threshold", moved)
    # The distance from a moved cut to the nearest training value is not known.
    return _with_cells(nodes, "margin", dict.fromkeys(moved)) if "margin" in nodes.columns else nodes


def _move_cut(node: int, threshold: float | None, branches: list[Node], feature: Feature) -> None:
    if not is_ordered(feature):
        raise _cannot(node, "threshold", f"It splits {feature.name!r} by the categories of its children.")
    if len(branches) > 2:
        raise _cannot(node, "threshold", f"It has {len(branches)} branches, and so no single cut.")
    if threshold is None or not math.isfinite(threshold):
        raise _cannot(node, "threshold", f"It must be a finite number, not {threshold!r}.")
    bound = bound_of(threshold, feature)
    branches[0].update(lower=None, upper=bound, categories=None)
    branches[1].update(lower=bound, upper=None, categories=None)


def _move_missing(branches: list[Node], changed: dict[int, bool | None], info: ModelInfo) -> None:
    if not (own := [each["node_id"] for each in branches if each["node_id"] in changed]):
        return
    if info.unmatched == "blend":
        raise _cannot(own[0], "takes_missing", f"{info.learner} divides missing values among all branches.")
    takers = [node for node in own if changed[node]]
    if not takers and info.unmatched == "follow_missing":
        takers = [each["node_id"] for each in branches if each["node_id"] not in changed]
    if len(takers) > 1 or any(changed[node] is None for node in own):
        raise _cannot(own[0], "takes_missing", "It must be true for one branch, and false for the others.")
    for branch in branches:
        branch["takes_missing"] = branch["node_id"] in takers


def _move_labels(branches: list[Node], changed: dict[int, list[str] | None], feature: Feature) -> None:
    if not (own := [each for each in branches if each["node_id"] in changed]):
        return
    claimed: set[str] = set()
    before = {label for branch in own for label in branch["categories"] or ()}
    for branch in own:
        node, listed = branch["node_id"], changed[branch["node_id"]]
        if is_ordered(feature):
            raise _cannot(node, "categories", f"{feature.name!r} is cut at its parent's threshold.")
        if listed is None or not _are_labels(listed, feature.dtype):
            raise _cannot(
                node, "categories", f"It must list values of {feature.name!r} as text, not {listed}."
            )
        if twice := claimed.intersection(listed):
            raise _cannot(node, "categories", f"Another branch lists {first_few(sorted(twice))} too.")
        claimed.update(listed)
        branch["categories"] = sorted(set(listed))
    # In a two-way split, a label that leaves one branch joins the other.
    dropped = before - claimed if len(branches) == 2 else set()
    for branch in branches:
        if branch["node_id"] not in changed:
            branch["categories"] = sorted({*branch["categories"], *dropped} - claimed)
    if is_ordered_enum(feature):
        declared = declared_labels(feature.dtype)
        for branch in branches:
            branch["categories"].sort(key=declared.index)
        if [label for branch in branches for label in branch["categories"]] != declared:
            raise _cannot(own[0]["node_id"], "categories", f"The branches must keep the order {declared}.")


def _are_labels(texts: list[str], dtype: pl.DataType) -> bool:
    """Whether each text is how some value of this type is written in `categories`."""
    try:
        values = values_of_labels(texts, dtype)
        written = pl.select(labels(pl.lit(values), values.dtype, dtype)).to_series().to_list()
    except (pl.exceptions.PolarsError, TypeError):
        return False
    return None not in texts and written == texts and {*texts} <= {*(declared_labels(dtype) or texts)}


def _check_answer(node: int, answer: Any, is_leaf: bool, info: ModelInfo) -> None:
    if not is_leaf:
        raise _cannot(node, "prediction", "It is no leaf. Change its leaves, or filter its children out.")
    if info.unmatched == "blend":
        raise _cannot(node, "prediction", f"{info.learner} answers a divided row from its leaves' counts.")
    if info.classes is not None:
        if answer not in (classes := info.classes.to_list()):
            raise _cannot(node, "prediction", f"{answer!r} is not among the classes, {first_few(classes)}.")
    elif answer is None or not math.isfinite(answer) or (info.impurity == "poisson" and answer <= 0):
        wanted = "a rate above 0" if info.impurity == "poisson" else "a finite number"
        raise _cannot(node, "prediction", f"It must be {wanted}, not {answer!r}.")
