"""`class_weight`: a factor on the weight of each class's rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.encode import unusable_weights
from pltree.dataset.feature import label_dtype
from pltree.dataset.roles import Roles
from pltree.engine.objectives.classes import Entropy
from pltree.engine.rows import NodeRows, Rows
from pltree.errors import DataError, OptionError, is_number, refusal
from pltree.model.class_weights import ClassWeight, balancing, factors_at_root, named_factors
from pltree.runtime.kernels import Columns, positions, scattered
from pltree.runtime.keys import pack


def check_option(learner: Any) -> None:
    """Check `class_weight`, and have the learner keep a copy that does not change with the user's dict."""
    weights = learner.class_weight
    if isinstance(weights, Mapping) and all(is_number(w) and w >= 0 for w in weights.values()):
        object.__setattr__(learner, "class_weight", dict(weights))
    elif weights not in (None, "balanced"):
        raise refusal("class_weight", weights, "None, 'balanced' or a dict of weights, zero or more")


def factors_of_dataset(class_weight: ClassWeight, dataset: Dataset) -> dict[Any, float]:
    """Each class's factor, with "balanced" going by all the rows."""
    labels, sizes = dataset.encoding.classes, dataset.class_sizes()
    assert labels is not None
    factors = factors_at_root(class_weight, sizes.to_frame("n").with_row_index("label"), labels)
    return dict(zip(labels, factors, strict=True))


def weigh_dataset(dataset: Dataset, factors: Sequence[float]) -> Dataset:
    """Multiply the weights of a dataset itself, for a learner that keeps every class."""
    if min(factors) == 0:
        raise OptionError(
            "In boosting, every class_weight must be above 0. Filter a class's rows out instead."
        )
    weighed = dataset.with_columns(partial(_weights_times, pl.Series(factors)))
    if (heaviest := weighed.heaviest_weight()) == math.inf:
        raise unusable_weights("class_weight", heaviest)
    return weighed


def _weights_times(factors: pl.Series, shard: Shard) -> Columns:
    return {"w": shard.weights() * factors[shard.targets()]}


def weigh_classes(rows: Rows, class_weight: ClassWeight, roles: Roles) -> Rows:
    """Multiply each row's weight by its class's factor, and drop the rows whose factor is 0.

    With "balanced", each root gets the factors that balance its own rows.
    """
    labels = rows.dataset.encoding.classes
    assert labels is not None
    classes = Entropy.of(rows).summarize(rows).classes
    if isinstance(class_weight, Mapping):
        factor = pl.lit(named_factors(class_weight, labels.to_list())).gather(pl.col("label"))
    else:
        factor = balancing(pl.col("n")).over("node")
    classes = classes.with_columns(factor=factor)
    roots = classes.group_by("node").agg(pl.max("factor"), total=pl.col("weight").dot("factor"))
    if (roots["factor"] == 0).any():
        raise DataError(
            "class_weight is 0 for every class among the rows of a tree, so that tree has nothing to learn "
            "from. A fold or a forest's sample can lack a rare class. Give those classes a weight above 0, "
            "or filter their rows out."
        )
    for total in roots["total"]:
        if not 0 < total < math.inf:
            raise unusable_weights(
                "class_weight" if roles.weight is None else f"the weight {roles.weight!r}", total
            )
    sizes = rows.n_nodes, len(labels)
    factors = scattered(
        math.prod(sizes), pack([classes["node"], classes["label"]], sizes), classes["factor"], 0.0
    )
    return rows.map(partial(_weigh, factors, sizes))


def class_factor(
    class_weight: ClassWeight | None, roles: Roles
) -> Callable[[pl.Expr, pl.Expr], pl.Expr] | None:
    """Make the function that gives a plan each class's factor, from its label and its number of rows."""
    if class_weight is None:
        return None
    if not isinstance(class_weight, Mapping):
        return lambda _, n_rows: balancing(n_rows)
    labels = pl.Series(list(class_weight), strict=False).cast(label_dtype(roles.target_dtype), strict=False)
    named = pl.DataFrame({"label": labels, "factor": list(map(float, class_weight.values()))}).drop_nulls()
    return lambda label, _: label.replace_strict(*named, default=1.0, return_dtype=pl.Float64)


def _weigh(factors: pl.Series, sizes: tuple[int, int], rows: NodeRows) -> NodeRows:
    weight = (
        rows.columns["w"] * factors[pack([rows.runs.spread(positions(sizes[0])), rows.columns["y"]], sizes)]
    )
    return rows.with_weights(weight)
