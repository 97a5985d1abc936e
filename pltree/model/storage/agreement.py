"""A column that follows from others must agree with them, since each use of a tree reads only some."""

import math
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from pltree.model.answers import with_final_answers, with_plain_answers
from pltree.model.conditions import conditions_of
from pltree.model.likeliest import BLENDED_TIE
from pltree.model.nodes import BRANCH_COLUMNS, NodeTable
from pltree.model.shares import impurity_of_weights, long_shares
from pltree.model.storage.tree_checks import as_one_table, require_of_each

_ZONED_TIME = r"\d{4}-\d\d-\d\d [\d:.]+[+-]\d\d:\d\d"

_node, _lower, _categories = pl.col("node_id"), pl.col("lower"), pl.col("categories")


def check_derived(trees: Sequence[NodeTable]) -> None:
    """Raise ValueError with the first column that disagrees with those from which it follows."""
    joint = as_one_table(trees)
    follow_counts = not (joint.info.traits.is_boosted or joint.info.has_edited_answers)
    of_answers = _laws_of_answers(joint, trees) if follow_counts else {}
    require_of_each(joint.nodes, _laws_of_splits(joint) | of_answers)


def _laws_of_splits(model: NodeTable) -> dict[str, pl.Expr]:
    nodes, threshold = model.nodes, pl.col("threshold")
    agrees = _conditions_agree(model)
    # An interval with no bounds parts the values that are present from those that are missing.
    first = nodes.drop_nulls("parent_id").filter(_categories.is_null(), _lower.is_null())
    cuts = pl.repeat(None, len(nodes), dtype=pl.Float64, eager=True)
    cuts.scatter(first["parent_id"], first["upper"].cast(pl.Float64).fill_null(math.inf))
    may_lack = threshold.is_null() & (model.info.unmatched == "stop")  # As in a split of CHAID.
    return {
        "threshold disagrees with the lower and upper of its branches": threshold.eq_missing(cuts) | may_lack,
        "condition disagrees with feature, lower, upper, categories or takes_missing": pl.lit(agrees),
    }


def _conditions_agree(model: NodeTable) -> pl.Series:
    """Whether each `condition` is its branch, in any spelling that a sound file can have."""
    nodes, found = model.nodes, model.nodes["condition"]
    tested, branches = nodes["feature"].gather(nodes["parent_id"]), nodes[BRANCH_COLUMNS]
    expected = conditions_of(tested, branches, model.info)
    if (agrees := found.eq_missing(expected)).all():
        return agrees
    # Some files list the labels of an ordered Enum, and `start=` keeps the cuts of integers unrounded.
    agrees |= found.eq_missing(conditions_of(tested, branches, replace(model.info, features=())))
    return agrees | _normalised(found).eq_missing(_normalised(expected))


def _normalised(conditions: pl.Series) -> pl.Series:
    """The conditions without quotes, which vary, and with times in UTC, as a zone's rules can change."""
    times = conditions.str.extract_all(_ZONED_TIME).list.eval(
        pl.element().str.to_datetime("%F %T%.f%:z", time_unit="us", strict=False).cast(pl.String)
    )
    return conditions.str.replace_all(rf"""{_ZONED_TIME}|['"\\]""", "") + times.list.join(" ")


def _laws_of_answers(joint: NodeTable, trees: Sequence[NodeTable]) -> dict[str, pl.Expr]:
    nodes, info, prediction = joint.nodes, joint.info, pl.col("prediction")
    plain = with_plain_answers(joint).nodes.select(
        "proba", prediction=prediction if info.classes is not None else "mean"
    )
    answers, start = [], 0
    for tree in trees:
        own = tree.nodes.with_columns(plain.slice(start, len(tree.nodes)))
        answers.append(with_final_answers(NodeTable(own, info)).nodes["prediction", "proba"])
        start += len(own)
    expected = pl.concat(answers)
    if info.classes is None:
        gap = (prediction - expected["prediction"]).abs()
        return {"prediction disagrees with mean": gap <= pl.col("mean").abs().max() * 1e-12}

    share, weight = pl.col("share"), pl.col("weight")
    differing = nodes.select("node_id", "proba", expected=expected["proba"]).filter(
        pl.col("proba") != pl.col("expected")
    )
    found, wanted = (long_shares(differing[name], info) for name in ("proba", "expected"))
    gaps = pl.concat([found, wanted.with_columns(-share)]).group_by("node", "class_id").sum()
    counts = (
        nodes.select(_node, "class_counts")
        .explode("class_counts", empty_as_null=False)
        .unnest("class_counts")
    )
    counted = counts.group_by(_node).agg(impurity=impurity_of_weights(info.impurity, weight))
    impurity = pl.zeros(len(nodes), eager=True).scatter(counted["node_id"], counted["impurity"])
    is_right = prediction == expected["prediction"]
    if info.costs is None and not info.is_smoothed:  # Any class in a tie will do.
        listed = nodes.select(_node, prediction, "proba").explode("proba").unnest("proba")
        chance = pl.col("probability")
        likeliest = listed.filter(chance >= chance.max().over(_node) - 2 * BLENDED_TIE, label=prediction)
        is_right = _node.is_in(likeliest["node_id"].implode())
    return {
        "proba disagrees with class_counts": ~_node.is_in(
            differing["node_id"][gaps.filter(share.abs() > 1e-9)["node"]].implode()
        ),
        "prediction disagrees with proba and class_counts": is_right,
        "impurity disagrees with class_counts": (pl.col("impurity") - impurity).abs() <= BLENDED_TIE,
    }
