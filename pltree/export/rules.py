"""A tree or a rule set as if-then rules, and the path to a node as a filter."""

import polars as pl

from pltree.export.answers import blended
from pltree.export.regions import Path, Region, narrow, paths, split_regions
from pltree.model.bounds import takes_branch
from pltree.model.nodes import NodeTable
from pltree.model.rules import RuleTable


def rules(model: NodeTable) -> pl.DataFrame:
    """A rule for each leaf, and an `otherwise` rule for each inner node at which a row can stop."""
    splits = split_regions(model)
    texts = {}
    for node, path in paths(splits):
        if node not in splits:
            texts[node] = _rule_text(path)
        elif not (rest := narrow(path, splits[node].rest)).is_empty:
            texts[node] = _rule_text(path | {rest.feature.name: rest})

    has_one_answer = ~blended(model)
    every_node = model.nodes.select(
        leaf_id="node_id",
        prediction=pl.when(has_one_answer).then("prediction"),
        n_rows=pl.when("is_leaf").then("n_rows").otherwise(0),
        support=pl.when("is_leaf").then(pl.col("weight") / pl.col("weight").first()).otherwise(0.0),
        confidence=pl.when(has_one_answer)
        .then(None if model.info.classes is None else model.confidence())
        .cast(pl.Float64),
        otherwise=~pl.col("is_leaf"),
    )
    table = every_node[list(texts)].insert_column(1, pl.Series("rule", list(texts.values())))
    return table.cast({"prediction": model.info.answer_dtype})


def list_rules(model: RuleTable) -> pl.DataFrame:
    texts = [" and ".join(region.text for region in regions) for regions in rule_regions(model)]
    table = model.rules.drop("conditions").insert_column(1, pl.Series("rule", texts, dtype=pl.String))
    return table.cast({"prediction": model.info.target_dtype})


def rule_regions(model: RuleTable) -> list[list[Region]]:
    """The conditions of each rule."""
    features = {feature.name: feature for feature in model.info.features}

    def region(feature: str, lower: str | None, upper: str | None, categories: list[str] | None) -> Region:
        only = None if categories is None else frozenset(categories)
        return Region(features[feature], lower, upper, only, missing=False)

    return [[region(**condition) for condition in rule] for rule in model.rules["conditions"].to_list()]


def node_filter(model: NodeTable, node_id: int) -> pl.Expr:
    """True for the rows that reach a node, and never null."""
    parents, ancestors, node = model.nodes["parent_id"], [], model.checked_node(node_id)
    while (node := parents[node]) is not None:
        ancestors.append(node)
    path = next(path for node, path in paths(split_regions(model, ancestors)) if node == node_id)
    tests = pl.all_horizontal(map(_is_in, path.values())) if path else pl.repeat(True, pl.len())
    return tests.alias("node_filter")


def _is_in(region: Region) -> pl.Expr:
    if region.barred:
        return ~takes_branch(region.feature, None, None, sorted(region.barred), not region.missing)
    labels = None if region.only is None else sorted(region.only)
    return takes_branch(region.feature, region.lower, region.upper, labels, region.missing)


def _rule_text(path: Path) -> str:
    clauses = [region.text for region in path.values()]
    if len(clauses) > 1:
        clauses = [f"({clause})" if clause.endswith(" or missing") else clause for clause in clauses]
    return " and ".join(clauses) or "true"
