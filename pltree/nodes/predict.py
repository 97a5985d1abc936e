"""Prediction as polars expressions. Each row carries its node in a struct, one step for each depth."""

from collections.abc import Callable
from functools import partial

import polars as pl

from pltree.nodes.blend import Blend
from pltree.nodes.columns import Dtypes, column, look_up, used_features, with_dtypes
from pltree.nodes.model import Model
from pltree.nodes.routes import Routes, is_worth_hashing
from pltree.nodes.shares import class_list, class_names, class_shares, spread_classes

# polars plans a chain of struct updates in cubic time, so the steps are nested in short chains.
SHORTEST_CHAIN, LONGEST_CHAIN = 6, 10
TIE = 1e-6  # C4.5 calls probabilities this close equal.

Blended = Callable[[pl.DataFrame, int], pl.Series]  # From the long shares of n rows to their n answers.


def leaf_id(model: Model) -> pl.Expr:
    """The leaf that each row reaches, or the inner node at which no single branch takes it."""
    return _answer(model, lambda node: node.cast(pl.Int64)).alias("leaf_id")


def predict(model: Model) -> pl.Expr:
    info = model.info
    dtype = info.target_dtype if info.classes is not None or info.target_dtype == pl.Float32 else pl.Float64()
    answers = model.nodes["prediction"].cast(dtype)

    def likeliest(shares: pl.DataFrame, _: int) -> pl.Series:
        near_best = shares.filter(pl.col("share").max().over("row") - pl.col("share") < TIE)
        first = near_best.group_by("row").agg(pl.col("class_id").min()).sort("row")
        return class_list(model).gather(first["class_id"]).cast(dtype)

    return _answer(model, partial(look_up, answers), likeliest).alias("prediction")


def predict_proba(model: Model) -> pl.Expr:
    names, shares = class_names(model), class_shares(model)

    def at_node(node: pl.Expr) -> pl.Expr:
        if not is_worth_hashing(len(model.nodes) * len(names), len(shares)):
            return look_up(spread_classes(shares, "node", len(model.nodes), names), node)
        by_class = shares.partition_by("class_id", as_dict=True)
        listed = (by_class.get((k,), shares.clear()) for k in range(len(names)))
        fields = [
            pl.field("node").replace_strict(rows["node"], rows["share"], default=0.0).alias(name)
            for name, rows in zip(names, listed, strict=True)
        ]
        return pl.struct(node=node).struct.eval(fields)

    def blended(shares: pl.DataFrame, length: int) -> pl.Series:
        return spread_classes(shares, "row", length, names)

    return _answer(model, at_node, blended).alias("proba")


def _answer(model: Model, at_node: Callable[[pl.Expr], pl.Expr], blended: Blended | None = None) -> pl.Expr:
    """`at_node` of the node at which each row stops, or `blended` if the tree blends such a row."""

    def build(dtypes: Dtypes) -> pl.Expr:
        if len(model.nodes) == 1:
            return at_node(_root(model, dtypes))
        routes = Routes(model, dtypes)
        rows = pl.struct(*(x.alias(name) for name, x in routes.inputs.items()), node=_root(model, dtypes))
        rows = _descend(routes, rows, range(len(routes.tested_at)))
        if blended is None or model.info.unmatched != "blend":
            return at_node(rows.struct.field("node"))
        return _with_blend(model, routes, rows, at_node, blended)

    return with_dtypes(used_features(model), build)


def _root(model: Model, dtypes: Dtypes) -> pl.Expr:
    """Zero for every row. It is derived from a column, since a bare literal selects only one row."""
    names = [feature.name for feature in used_features(model)] or list(dtypes)
    if not names:
        return pl.zeros(pl.len(), pl.Int32)
    return column(names[0]).is_null().cast(pl.Int32) * 0


def _descend(routes: Routes, rows: pl.Expr, depths: range) -> pl.Expr:
    """`rows`, a struct of `node` and the inputs, with `node` moved down through these depths."""
    if len(depths) <= LONGEST_CHAIN:
        node, test = pl.field("node"), routes.test_of(depths[0], pl.field("node"))
        if depths[0] > 0:  # The root's test is a constant, which need not be carried.
            rows, test = rows.struct.with_fields(test=test), pl.field("test")
        for depth in depths[:-1]:
            rows = rows.struct.with_fields(node=node, test=routes.next_test(depth, test, pl.field))
            test = pl.field("test")
            node = pl.field("node") + test.struct["leap"]
        return rows.struct.with_fields(node=node + routes.next_leap(depths[-1], test, pl.field))
    stride = max(SHORTEST_CHAIN, -(-len(depths) // LONGEST_CHAIN))
    for start in range(0, len(depths), stride):
        block = depths[start : start + stride]
        inputs = pl.struct(pl.field("node"), *map(pl.field, routes.needs(*block)))
        rows = rows.struct.with_fields(node=_descend(routes, inputs, block).struct.field("node"))
    return rows


def _with_blend(
    model: Model, routes: Routes, rows: pl.Expr, at_node: Callable[[pl.Expr], pl.Expr], blended: Blended
) -> pl.Expr:
    blend, is_leaf, answer = Blend(model, routes), model.nodes["is_leaf"], at_node(pl.col("node"))

    def finish(batch: pl.Series) -> pl.Series:
        rows = batch.struct.unnest()
        answers = rows.select(answer).to_series()
        stopped = (~is_leaf.gather(rows["node"])).arg_true()
        if stopped.is_empty():
            return answers
        mixed = blended(blend.shares(rows[stopped]), len(stopped))
        place = pl.int_range(len(rows), eager=True)
        place.scatter(stopped, pl.int_range(len(stopped), eager=True) + len(rows))
        return pl.concat([answers, mixed]).gather(place)

    dtype = pl.DataFrame(schema={"node": pl.Int64}).select(answer).dtypes[0]
    return rows.map_batches(finish, return_dtype=dtype, is_elementwise=True)
