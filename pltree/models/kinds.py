"""What is asked of a model of any kind, and which part answers for each kind."""

import polars as pl

from pltree.models import ensemble, firing, rule_set
from pltree.models.ensemble import EnsembleModel
from pltree.models.rule_set import RuleModel
from pltree.nodes import predict as trees
from pltree.nodes.columns import features_named, look_up
from pltree.nodes.model import Feature, Model
from pltree.nodes.shares import class_list

AnyModel = Model | RuleModel | EnsembleModel


def deciding(model: AnyModel) -> AnyModel:
    """The sole member of an ensemble that votes, or else the model itself."""
    return model.members[0] if isinstance(model, EnsembleModel) and len(model.members) == 1 else model


def predict(model: AnyModel) -> pl.Expr:
    if isinstance(model := deciding(model), Model):
        return trees.predict(model)
    winner = firing.winner(model) if isinstance(model, RuleModel) else ensemble.winner(model)
    return look_up(class_list(model).cast(model.info.target_dtype), winner).alias("prediction")


def predict_proba(model: AnyModel) -> pl.Expr:
    if isinstance(model := deciding(model), Model):
        return trees.predict_proba(model)
    proba = firing.predict_proba(model) if isinstance(model, RuleModel) else ensemble.predict_proba(model)
    return proba.alias("proba")


def tests_of(model: AnyModel) -> pl.DataFrame:
    """The `feature` and the listed `categories` of every branch or condition."""
    if isinstance(model, EnsembleModel):
        return pl.concat(map(tests_of, model.members))
    if isinstance(model, RuleModel):
        return rule_set.conditions(model).select("feature", "categories")
    return model.nodes.select(pl.col("feature").gather("parent_id"), "categories").slice(1)


def used_features(model: AnyModel) -> tuple[Feature, ...]:
    """The features that the model tests. Prediction needs no others."""
    tests = model.nodes if isinstance(model, Model) else tests_of(model)
    return features_named(model.info, tests["feature"])
