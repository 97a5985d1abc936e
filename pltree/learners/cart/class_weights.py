"""`class_weight`: a factor on the weight of each class's rows."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import polars as pl

from pltree.dataset.encode import unusable_weights
from pltree.dataset.feature import label_dtype
from pltree.dataset.roles import Roles
from pltree.engine.objectives.classes import Entropy
from pltree.engine.rows import NodeRows, Rows
from pltree.errors import DataError
from pltree.model.class_weights import ClassWeight, balancing, named_factors
from pltree.runtime.kernels import positions, scattered
from pltree.runtime.keys import pack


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
