"""Everything that the rest of pltree assumes about a node table, checked when one comes from a file."""

import math
from collections.abc import Sequence
from decimal import Decimal

import polars as pl

from pltree.dataset.feature import Feature, is_ordered
from pltree.model.assemble import end_to_end
from pltree.model.bounds import nanoseconds_in
from pltree.model.info import OF_NUMBERS, ModelInfo
from pltree.model.nodes import BRANCH_COLUMNS, NodeTable, node_schema

_EXACT_TEXT = r"^-?[0-9]{1,40}(\.[0-9]{1,40})?([eE][+-]?[0-9]{1,2})?$"
_FLOAT_TEXT = r"^-?([0-9]{1,400}(\.[0-9]{1,400})?([eE][+-]?[0-9]{1,3})?|inf)$"
_CALENDAR_DAYS = 95_000_000  # polars can show dates up to about 262,000 years away.

_node, _parent, _leaf = pl.col("node_id"), pl.col("parent_id"), pl.col("is_leaf")
_lower, _upper, _categories = pl.col("lower"), pl.col("upper"), pl.col("categories")


def check_trees(*trees: NodeTable, has_answers: bool = True) -> None:
    """Raise ValueError with the first fault of a tree, or of some members that come from one table.

    Each group of checks relies on those before it.
    """
    check_info(trees[0].info)
    check_schema(trees[0].nodes, node_schema(trees[0].info))
    for tree in trees:
        _check_links(tree)
    joint = as_one_table(trees)
    for check in _check_branches, _check_bounds, _check_counts, *[_check_answers] * has_answers:
        check(joint)


def as_one_table(trees: Sequence[NodeTable]) -> NodeTable:
    return trees[0] if len(trees) == 1 else end_to_end(trees, node_schema(trees[0].info).names()[2:])


def require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def require_of_each(table: pl.DataFrame, laws: dict[str, pl.Expr], item: str = "node") -> None:
    """Raise ValueError at the first row of `table` for which a law is false or null.

    `laws` maps the text of each fault to the expression that must hold. `item` is "node" or "rule".
    """
    for holds in table.select(**{fault: law.fill_null(False) for fault, law in laws.items()}):
        if not holds.all():
            raise ValueError(f"at {item} {table[f'{item}_id'].filter(~holds)[0]}, {holds.name}")


def check_schema(table: pl.DataFrame, expected: pl.Schema) -> None:
    found = table.schema
    for name, dtype in expected.items():
        require(name in found, f"it has no column {name!r}")
        require(found[name] == dtype, f"its column {name!r} is {found[name]}, not {dtype}")
    require(found.names()[: len(expected)] == expected.names(), "its columns are out of order")


def check_info(info: ModelInfo) -> None:
    require(len({feature.name for feature in info.features}) == len(info.features), "a feature is repeated")
    require((info.classes is None) == (info.impurity in OF_NUMBERS), "its impurity does not suit its target")
    nominal = [feature.name for feature in info.features if feature.nominal]
    require(all(name in nominal for name in info.by), "its groups are not those of its nominal features")
    require(0 <= info.strength < math.inf, "its strength is not a number of rows")
    if (factors := info.class_factors) is not None:
        fits = info.classes is not None and len(factors) == len(info.classes)
        require(fits and all(0 <= factor < math.inf for factor in factors), "its class factors are wrong")
    require(info.unmatched == "blend" or not info.is_smoothed, "only a tree that blends can be smoothed")
    if (costs := info.costs) is not None:
        is_square = info.classes is not None and {len(costs), *map(len, costs)} == {len(info.classes)}
        require(
            is_square and all(0 <= each < math.inf for own in costs for each in own), "its costs are wrong"
        )
    if info.classes is None:
        require(info.unmatched != "blend", "only a tree with classes can blend")
        return
    classes = info.classes
    require(len(classes) and not classes.has_nulls(), "its classes are missing")
    require(classes.equals(classes.unique().sort()), "its classes are repeated or out of order")
    require(not (classes.dtype.is_float() and classes.is_nan().any()), "a class is NaN")
    require(not classes.cast(info.target_dtype, strict=False).has_nulls(), "a class does not fit its target")
    if classes.dtype.is_temporal():
        require(_are_times(classes.to_physical().to_list(), classes.dtype), "a class is out of range")


def _check_links(model: NodeTable) -> None:
    nodes, is_root = model.nodes, _node == 0
    require(len(nodes), "it has no nodes")
    require_of_each(nodes, {"node_id does not count up from 0": _node == pl.int_range(pl.len())})
    require_of_each(
        nodes,
        {
            "parent_id is not an earlier node, so the links may form a cycle": pl.when(is_root)
            .then(_parent.is_null())
            .otherwise(_parent.is_between(0, _node - 1)),
            "the nodes are not in breadth-first order": (_node < 2) | (_parent >= _parent.shift()),
        },
    )
    names = pl.Series([feature.name for feature in model.info.features], dtype=pl.String)
    require_of_each(
        nodes,
        {
            "depth is wrong": pl.col("depth") == (pl.col("depth").gather(_parent) + 1).fill_null(0),
            "is_leaf is wrong": _leaf == ~_node.is_in(_parent.implode()),
            "feature is not one of the tree's, or is set at a leaf": pl.when(_leaf)
            .then(pl.col("feature").is_null())
            .otherwise(pl.col("feature").is_in(names.implode())),
            "condition is missing, or set at the root": pl.col("condition").is_null() == is_root,
            "takes_missing is missing, or set at the root": pl.col("takes_missing").is_null() == is_root,
        },
    )


def _branches_with_feature(model: NodeTable) -> pl.DataFrame:
    tested = pl.col("feature").gather(_parent)
    return model.nodes.select(_node, _parent, *BRANCH_COLUMNS, tested=tested).drop_nulls("parent_id")


def _check_branches(model: NodeTable) -> None:
    branches = _branches_with_feature(model)
    names = pl.Series(
        [feature.name for feature in model.info.features if is_ordered(feature)], dtype=pl.String
    )
    ordered = pl.col("tested").is_in(names.implode())
    takers = {"follow_missing": [1], "stop": [0, 1], "blend": [0]}[model.info.unmatched]
    lists_labels = _categories.list.len() > 0
    require_of_each(
        branches,
        {
            "the wrong number of branches take missing values": pl.col("takes_missing")
            .sum()
            .over(_parent)
            .is_in(takers),
            "the branch does not suit its feature": _categories.is_null() & ordered
            | ~(lists_labels & ordered),
            "the branch has both bounds and categories": _categories.is_null()
            | _lower.is_null() & _upper.is_null(),
            "the branch takes nothing": _categories.is_null() | lists_labels | pl.col("takes_missing"),
            "the split has no interval": ~ordered | _categories.is_null().any().over(_parent),
        },
    )
    require_of_each(
        branches.filter(lists_labels).select(_node, _parent, _categories).explode("categories"),
        {
            "a category is null or repeated": _categories.is_not_null()
            & pl.struct(_parent, _categories).is_unique()
        },
    )
    first, last = _parent.ne_missing(_parent.shift()), _parent.ne_missing(_parent.shift(-1))
    follows = pl.when(first).then(_lower.is_null()).otherwise(_lower == _upper.shift())
    require_of_each(
        branches.filter(_categories.is_null()),
        {"the intervals do not cover the line": follows & (_upper.is_null() == last)},
    )


def _check_bounds(model: NodeTable) -> None:
    branches = _branches_with_feature(model).drop_nulls("upper")
    branches = branches.select(_node, _lower, _upper, feature="tested")
    check_cuts(branches.with_columns(value=_upper), model.info, "node")
    for node, lower, upper, _ in branches.drop_nulls("lower").iter_rows():
        require(Decimal(lower) <= Decimal(upper), f"at node {node}, the bounds are out of order")


def check_cuts(cuts: pl.DataFrame, info: ModelInfo, item: str) -> None:
    """Each `value` must be null, or the text of a number that its `feature` can be cut at."""
    features, text, cuts = {f.name: f for f in info.features}, pl.col("value"), cuts.drop_nulls("value")
    floats = pl.Series([name for name, f in features.items() if f.dtype.is_float()], dtype=pl.String)
    is_float = pl.col("feature").is_in(floats.implode())
    is_number = (
        pl.when(is_float).then(text.str.contains(_FLOAT_TEXT)).otherwise(text.str.contains(_EXACT_TEXT))
    )
    require_of_each(cuts, {"a bound is not a number": is_number}, item)
    for name, texts in cuts.filter(~is_float).group_by("feature").agg(text.unique()).iter_rows():
        feature: Feature = features[name]
        if feature.dtype.is_temporal():
            ticks = list(map(Decimal, texts))
            require(_are_times(ticks, feature.dtype), f"a bound of {name!r} is out of range")


def _are_times(ticks: list[Decimal], dtype: pl.DataType) -> bool:
    """Whether these physical values lie in the range that polars can show for a temporal type."""
    ticks_per_day = nanoseconds_in(pl.Date()) // nanoseconds_in(dtype)
    if dtype == pl.Time:
        return min(ticks) >= 0 and max(ticks) < ticks_per_day
    most = 2**63 - 1
    if not isinstance(dtype, pl.Duration):
        most = min(most, _CALENDAR_DAYS * ticks_per_day)
    return min(ticks) >= -most - 1 and max(ticks) <= most


def _check_counts(model: NodeTable) -> None:
    weight, counts, classes = pl.col("weight"), pl.col("class_counts"), model.info.classes
    require_of_each(
        model.nodes,
        {
            "n_rows is missing or negative": pl.col("n_rows") >= 0,
            "weight is not a positive number": weight.is_finite()
            & ((weight > 0) | _parent.is_not_null() & (weight == 0)),
            "weight is above 0 below an empty node": (weight == 0)
            | (weight.gather(_parent) != 0).fill_null(True),
            "impurity is not a number": pl.col("impurity").is_not_nan(),
        },
    )
    if classes is None:
        is_mean = pl.col("prediction").is_finite() & counts.is_null()
        require_of_each(model.nodes, {"prediction is not a mean": is_mean})
        return
    weights = counts.list.eval(pl.element().struct.field("weight"))
    total = weights.list.sum()
    require_of_each(
        model.nodes,
        {
            "prediction is not a class": pl.col("prediction").is_in(classes.implode()),
            "class_counts does not add up to weight": total.is_finite()
            & total.is_close(weight, rel_tol=1e-6)
            & ((counts.list.len() == 0) == (weight == 0)),
        },
    )
    _check_class_lists(model, "class_counts", "weight")


def _check_answers(model: NodeTable) -> None:
    mean, proba = pl.col("mean"), pl.col("proba")
    if model.info.classes is None:
        require_of_each(
            model.nodes, {"mean is not a number, or proba is set": mean.is_finite() & proba.is_null()}
        )
        return
    total = proba.list.eval(pl.element().struct.field("probability")).list.sum()
    require_of_each(
        model.nodes,
        {"proba does not add up to 1": total.is_close(1, rel_tol=1e-6), "mean is set": mean.is_null()},
    )
    _check_class_lists(model, "proba", "probability")


def _check_class_lists(model: NodeTable, column: str, amount: str) -> None:
    assert model.info.classes is not None
    label = pl.col("label")
    require_of_each(
        model.nodes.select(_node, column).explode(column, empty_as_null=False).unnest(column),
        {
            f"{column} has an unknown class": label.is_in(model.info.classes.implode()),
            f"{column} is out of order": _node.ne_missing(_node.shift()) | (label > label.shift()),
            f"{column} has a negative {amount}": pl.col(amount) >= 0,
        },
    )
