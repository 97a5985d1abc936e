"""What is assumed about a rule set or an ensemble, checked when one comes from a file."""

import math

import polars as pl

from pltree.dataset.feature import is_ordered
from pltree.model.ensembles import Combination
from pltree.model.nodes import NodeTable
from pltree.model.rules import RuleTable, rule_schema
from pltree.model.storage.tree_checks import check_cuts, check_info, check_schema, require, require_of_each


def check_rules(model: RuleTable) -> None:
    """Raise ValueError with the first fault of a rule set that comes from a file."""
    classes, rules = model.info.classes, model.rules
    check_info(model.info)
    require(classes is not None, "a rule set has no classes")
    assert classes is not None
    require(type(model.default) is int and 0 <= model.default < len(classes), "its default is no class")
    check_schema(rules, rule_schema(model.info))
    amounts = pl.col("n_rows", "cover", "errors", "lift").cast(pl.Float64)
    confidence, cover = pl.col("confidence"), pl.col("cover")
    laplace, prior = (cover - pl.col("errors") + 1) / (cover + 2), confidence / pl.col("lift")
    faults = {
        "rule_id does not count up from 0": pl.col("rule_id") == pl.int_range(pl.len()),
        "there is no condition": pl.col("conditions").list.len() > 0,
        "prediction is not a class": pl.col("prediction").is_in(classes.implode()),
        "a count is negative or not a number": pl.all_horizontal(amounts.is_finite() & (amounts >= 0)),
        "confidence is not between 0 and 1": confidence.is_between(0, 1),
        "confidence disagrees with cover and errors": confidence.is_close(laplace, rel_tol=1e-9),
        "lift disagrees with confidence": prior.is_close(prior.max().over("prediction"), rel_tol=1e-9),
    }
    require_of_each(rules, faults, "rule")

    every = pl.Series([feature.name for feature in model.info.features], dtype=pl.String)
    ordered = every.filter(list(map(is_ordered, model.info.features)))
    feature, labels, listed = pl.col("feature"), pl.col("categories"), model.conditions()
    has_bound = pl.coalesce("lower", "upper").is_not_null()
    faults = {
        "a feature is unknown or repeated": feature.is_in(every.implode())
        & pl.struct("rule_id", feature).is_unique(),
        "a condition does not suit its feature": pl.when(feature.is_in(ordered.implode()))
        .then(has_bound & labels.is_null())
        .otherwise(~has_bound & (labels.list.len() > 0) & ~labels.list.contains(None)),
    }
    require_of_each(listed, faults, "rule")
    check_cuts(listed.unpivot(["lower", "upper"], index=["rule_id", "feature"]), model.info, "rule")


def check_ensemble(model: Combination) -> None:
    classes, favoured = model.info.classes, model.favoured
    if model.name == "vote":
        is_class = classes is not None and type(favoured) is int and 0 <= favoured < len(classes)
        require(is_class, "the class that wins its ties is no class")
        return
    require(favoured == 0, "only members that vote can favour a class")
    require(all(map(_is_two_way, model.members)), "a member is not a tree of two-way splits")
    suits = model.name == "mean" or (model.name == "softmax") == (classes is not None)
    require(suits, "its combination does not suit its target")
    require(model.info.traits.is_boosted == (model.name != "mean"), "its combination does not suit its trees")
    n_scores = len(classes) if classes is not None and len(classes) > 2 else 1
    require(
        len(model.start) == n_scores * (model.name != "mean"), "it has the wrong number of starting scores"
    )
    require(all(type(each) is float and math.isfinite(each) for each in model.start), "a start is no number")
    require(len(model.members) % max(1, len(model.start)) == 0, "its last round is not whole")
    require(model.oob_score is None or type(model.oob_score) is float, "its out-of-bag score is no number")
    if (losses := model.validation_losses) is not None:
        is_whole = len(losses) > model.n_rounds and all(type(each) is float for each in losses)
        require(is_whole, "its validation curve lacks a round")


def _is_two_way(member: object) -> bool:
    """Whether a member is a tree as a forest or boosting makes it.

    The children of inner node number i are nodes 2i + 1 and 2i + 2, and a cut's left branch is an interval.
    """
    if not isinstance(member, NodeTable) or member.info.unmatched != "follow_missing":
        return False
    nodes = member.columns("node_id", "parent_id", "is_leaf", "feature", "categories")
    ordered = [feature.name for feature in member.info.features if is_ordered(feature)]
    inner, left, right = nodes["node_id"].filter(~nodes["is_leaf"]), nodes[1::2], nodes[2::2]
    if not (left["parent_id"].equals(inner) and right["parent_id"].equals(inner)):
        return False
    return (left["categories"].is_null() | ~nodes["feature"][inner].is_in(ordered)).all()
