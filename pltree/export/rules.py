"""A tree or a rule set as if-then rules, and the path to a node as a filter."""

from numbers import Integral

import polars as pl

from pltree.errors import OptionError
from pltree.export.answers import answer_dtype, blended, confidence
from pltree.export.regions import Path, Region, narrow, paths, split_regions
from pltree.models.rule_set import RuleModel
from pltree.nodes.bounds import takes_branch
from pltree.nodes.model import Model


def rules(model: Model) -> pl.DataFrame:
    """A rule for each leaf, and an `otherwise` rule for each inner node at which a row can stop."""
    splits = split_regions(model)
    texts = {}
    for node, path in paths(splits):
        if node not in splits:
            texts[node] = _rule(path)
        elif not (rest := narrow(path, splits[node].rest)).is_empty:
            texts[node] = _rule(path | {rest.feature.name: rest})

    has_one_answer = ~blended(model)
    every_node = model.nodes.select(
        leaf_id="node_id",
        prediction=pl.when(has_one_answer).then("prediction"),
        n_rows=pl.when("is_leaf").then("n_rows").otherwise(0),
        support=pl.when("is_leaf").then(pl.col("weight") / pl.col("weight").first()).otherwise(0.0),
        confidence=pl.when(has_one_answer).then(confidence(model)),
        otherwise=~pl.col("is_leaf"),
    )
    table = every_node[list(texts)].insert_column(1, pl.Series("rule", list(texts.values())))
    return table.cast({"prediction": answer_dtype(model)})


def list_rules(model: RuleModel) -> pl.DataFrame:
    texts = [" and ".join(region.text for region in regions) for regions in rule_regions(model)]
    table = model.rules.drop("conditions").insert_column(1, pl.Series("rule", texts, dtype=pl.String))
    return table.cast({"prediction": model.info.target_dtype})


def rule_regions(model: RuleModel) -> list[list[Region]]:
    """The conditions of each rule."""
    features = {feature.name: feature for feature in model.info.features}

    def region(feature: str, lower: str | None, upper: str | None, categories: list[str] | None) -> Region:
        only = None if categories is None else frozenset(categories)
        return Region(features[feature], lower, upper, only, missing=False)

    return [[region(**condition) for condition in rule] for rule in model.rules["conditions"].to_list()]


def node_filter(model: Model, node_id: int) -> pl.Expr:
    """True for the rows that reach a node, and never null."""
    last = model.nodes.height - 1
    if not isinstance(node_id, Integral) or isinstance(node_id, bool) or not 0 <= node_id <= last:
        raise OptionError(f"This tree has no node {node_id!r}: its node ids run from 0 to {last}.")
    parents, ancestors, node = model.nodes["parent_id"], [], int(node_id)
    while (node := parents[node]) is not None:
        ancestors.append(node)
    path = next(path for node, path in paths(split_regions(model, ancestors)) if node == node_id)
    tests = pl.all_horizontal(map(_holds, path.values())) if path else pl.repeat(True, pl.len())
    return tests.alias("node_filter")


def _holds(region: Region) -> pl.Expr:
    if region.barred:
        return ~takes_branch(region.feature, None, None, sorted(region.barred), not region.missing)
    labels = None if region.only is None else sorted(region.only)
    return takes_branch(region.feature, region.lower, region.upper, labels, region.missing)


def _rule(path: Path) -> str:
    clauses = [region.text for region in path.values()]
    if len(clauses) > 1:
        clauses = [f"({clause})" if clause.endswith(" or missing") else clause for clause in clauses]
    return " and ".join(clauses) or "true"
