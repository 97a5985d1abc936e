"""How much of a model's work each feature does."""

import polars as pl

from pltree.models.ensemble import EnsembleModel
from pltree.models.kinds import AnyModel
from pltree.models.rule_set import RuleModel, conditions

_importance = pl.col("importance")
_as_shares = (_importance / _importance.sum()).fill_nan(0.0)


def feature_importance(model: AnyModel) -> pl.DataFrame:
    """Each feature's share of the work, largest first."""
    names = pl.LazyFrame({"feature": [f.name for f in model.info.features]}, schema={"feature": pl.String})
    return (
        names.join(_totals(model), on="feature", how="left", maintain_order="left")
        .fill_null(0)
        .sort(_importance.round(12), descending=True, maintain_order=True)
        .collect()
    )


def _totals(model: AnyModel) -> pl.LazyFrame:
    work = _work(model).group_by("feature").agg(pl.sum("importance", "n_splits"))
    return work.with_columns(_as_shares, pl.col("n_splits").cast(pl.Int64))


def _work(model: AnyModel) -> pl.LazyFrame:
    """A split counts by its decrease in weighted impurity, a rule's condition by the rule's cover, and the
    members of an ensemble equally. In gradient boosting a split counts by the loss that it removes."""
    if isinstance(model, EnsembleModel) and model.is_boosted:
        heaviest = max(tree.nodes["weight"][0] for tree in model.trees)
        splits = pl.concat(
            tree.nodes["feature", "gain"].with_columns(
                importance=tree.nodes["gain"] * (tree.nodes["weight"][0] / heaviest)
            )
            for tree in model.trees
        )
        return splits.lazy().drop_nulls("feature").with_columns(n_splits=1)
    if isinstance(model, EnsembleModel):
        return pl.concat(_totals(member).collect(engine="in-memory") for member in model.members).lazy()
    if isinstance(model, RuleModel):
        listed = conditions(model).join(model.rules.select("rule_id", "cover"), on="rule_id")
        return listed.with_columns(importance="cover", n_splits=1).lazy()
    risk = pl.col("weight") / pl.col("weight").first() * pl.col("impurity")
    nodes = model.nodes.select("node_id", "parent_id", "feature", risk=risk).lazy()
    below = nodes.group_by(node_id="parent_id").agg(below=pl.col("risk").sum())
    decrease = (pl.col("risk") - pl.col("below")).clip(lower_bound=0)
    return nodes.join(below, on="node_id").with_columns(importance=decrease, n_splits=1)
