"""What is asked of a model of any kind, and which part answers for each kind."""

import polars as pl

from pltree.models import adding, ensemble, firing, rule_set
from pltree.models.ensemble import EnsembleModel
from pltree.models.flat import tested_features
from pltree.models.rule_set import RuleModel
from pltree.nodes import predict as trees
from pltree.nodes.columns import features_named, look_up
from pltree.nodes.model import Feature, Model
from pltree.nodes.shares import class_list, class_share

AnyModel = Model | RuleModel | EnsembleModel


def deciding(model: AnyModel) -> AnyModel:
    """The sole member of an ensemble that votes, or else the model itself."""
    is_sole = isinstance(model, EnsembleModel) and model.combination == "vote" and len(model.members) == 1
    return model.members[0] if isinstance(model, EnsembleModel) and is_sole else model


def predict(model: AnyModel) -> pl.Expr:
    if isinstance(model := deciding(model), Model):
        return trees.predict(model)
    if isinstance(model, EnsembleModel) and model.combination != "vote":
        return adding.predict(model).alias("prediction")
    winner = firing.winner(model) if isinstance(model, RuleModel) else ensemble.winner(model)
    return look_up(class_list(model).cast(model.info.target_dtype), winner).alias("prediction")


def predict_proba(model: AnyModel) -> pl.Expr:
    if isinstance(model := deciding(model), Model):
        return trees.predict_proba(model)
    if isinstance(model, EnsembleModel) and model.combination != "vote":
        return adding.predict_proba(model).alias("proba")
    proba = firing.predict_proba(model) if isinstance(model, RuleModel) else ensemble.predict_proba(model)
    return proba.alias("proba")


def answers_by_node(model: AnyModel) -> Model | None:
    """The model, if it is a tree in which the node where a row ends decides its whole answer."""
    return model if isinstance(model, Model) and model.info.unmatched != "blend" else None


def predict_share(model: AnyModel, class_id: int) -> pl.Expr:
    """The probability of one class."""
    if (tree := answers_by_node(model)) is not None:  # The other classes can be skipped.
        return look_up(class_share(tree, class_id), trees.leaf_id(tree)).alias("proba")
    # The fields are renamed, since polars would read a class called "*" as a pattern.
    names = list(map(str, range(len(class_list(model)))))
    return predict_proba(model).struct.rename_fields(names).struct[class_id].alias("proba")


def tests_of(model: AnyModel) -> pl.DataFrame:
    """The `feature`, the bounds and the listed `categories` of every branch or condition."""
    if isinstance(model, EnsembleModel):
        return pl.concat(map(tests_of, model.members))
    if isinstance(model, RuleModel):
        return rule_set.conditions(model).drop("rule_id")
    return model.nodes.select(pl.col("feature").gather("parent_id"), "lower", "upper", "categories").slice(1)


def used_features(model: AnyModel) -> tuple[Feature, ...]:
    """The features that the model tests. Prediction needs no others."""
    if isinstance(model, EnsembleModel) and isinstance(model.members[0], Model):
        return tested_features(model.trees)
    tests = model.nodes if isinstance(model, Model) else tests_of(model)
    return features_named(model.info, tests["feature"])
