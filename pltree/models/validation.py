"""What is assumed about an ensemble beyond its members, checked when one comes from a file."""

import math

from pltree.models.ensemble import EnsembleModel
from pltree.nodes.columns import is_ordered
from pltree.nodes.model import Model
from pltree.nodes.validation import require


def check_ensemble(model: EnsembleModel) -> None:
    classes, favoured = model.info.classes, model.favoured
    if model.combination == "vote":
        is_class = classes is not None and type(favoured) is int and 0 <= favoured < len(classes)
        require(is_class, "the class that wins its ties is no class")
        return
    require(favoured == 0, "only members that vote can favour a class")
    require(all(map(_is_two_way, model.members)), "a member is not a tree of two-way splits")
    suits = model.combination == "mean" or (model.combination == "softmax") == (classes is not None)
    require(suits, "its combination does not suit its target")
    n_scores = len(classes) if classes is not None and len(classes) > 2 else 1
    require(len(model.start) == n_scores * model.is_boosted, "it has the wrong number of starting scores")
    require(all(type(each) is float and math.isfinite(each) for each in model.start), "a start is no number")
    require(len(model.members) % max(1, len(model.start)) == 0, "its last round is not whole")
    require(model.oob_score is None or type(model.oob_score) is float, "its out-of-bag score is no number")
    if (losses := model.validation_losses) is not None:
        is_whole = len(losses) > model.n_rounds and all(type(each) is float for each in losses)
        require(is_whole, "its validation curve lacks a round")


def _is_two_way(member: object) -> bool:
    """With the children of test i at 2i + 1 and 2i + 2, and an interval on the left of each cut."""
    if not isinstance(member, Model) or member.info.unmatched != "follow_missing":
        return False
    nodes, ordered = member.nodes, [feature.name for feature in member.info.features if is_ordered(feature)]
    inner, left, right = nodes["node_id"].filter(~nodes["is_leaf"]), nodes[1::2], nodes[2::2]
    if not (left["parent_id"].equals(inner) and right["parent_id"].equals(inner)):
        return False
    return (left["categories"].is_null() | ~nodes["feature"][inner].is_in(ordered)).all()
