"""A split in two at a threshold, or by a list of categories, that the user gives.

One pass counts the whole tree, and the rows at the node by their outcome. The children's counts, and the side
that missing values take, are then worked out from that tally.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from pltree.dataset.columns import labels
from pltree.dataset.feature import Feature, declared_labels, is_ordered_enum
from pltree.edit.risk import TIE
from pltree.edit.split_points import bound_of, labels_of, sides_of_enum
from pltree.edit.tally import Probe
from pltree.errors import DataError, OptionError, first_few, warn
from pltree.expressions import column, is_missing
from pltree.model.bounds import takes_branch
from pltree.model.counting import Tally
from pltree.model.info import ModelInfo
from pltree.model.likeliest import ROUNDING
from pltree.model.nodes import BRANCH_COLUMNS, NodeTable
from pltree.model.planning import with_dtypes

LEFT, RIGHT = 0, 1

_outcome, _weight, _side = pl.col("outcome"), pl.col("weight"), pl.col("node")


@dataclass(frozen=True)
class ForcedTest:
    """The left branch is a `bound`, or the labels in `left`, or else all the values that are present."""

    feature: Feature
    bound: str | None = None
    left: list[str] | None = None
    right: list[str] | None = None  # For a nominal feature, the rows tell which labels these are.
    missing_side: int | None = None  # With None, the rows decide which side takes missing values.

    @classmethod
    def of(cls, feature: Feature, at: Any) -> "ForcedTest":
        if feature.nominal:
            left, lists_missing = labels_of(at, feature)
            return cls(feature, left=left, missing_side=LEFT if lists_missing else RIGHT)
        if is_ordered_enum(feature):
            return cls(feature, None, *sides_of_enum(at, feature))
        if isinstance(at, float) and at == math.inf:
            return cls(feature, missing_side=RIGHT)
        return cls(feature, bound_of(at, feature))

    @property
    def unsure_labels(self) -> list[str]:
        """The listed labels that the feature's type does not declare, and so may be misspelt."""
        return sorted({*(self.left or ())} - {*declared_labels(self.feature.dtype)})

    def probe(self, node: int) -> Probe:
        """Make the probe, whose outcome is a row's label, "true" left of a cut, or null if it is missing."""
        name, trained = self.feature.name, self.feature.dtype

        def outcome(dtypes: Any) -> pl.Expr:
            values, found = column(name), dtypes[name]
            if self.left is None:
                is_left = takes_branch(self.feature, None, self.bound, None, False)
                return pl.when(~is_missing(values, found)).then(is_left.cast(pl.String))
            label = labels(values, found, trained)
            return label if self.right is None else pl.when(label.is_in(self.left + self.right)).then(label)

        return Probe(node, name, with_dtypes([self.feature], outcome), self.unsure_labels)


def force_split(
    model: NodeTable, node: int, test: ForcedTest, tally: pl.DataFrame, info: ModelInfo
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add two children below the leaf `node` to the nodes and the tally, numbered after all other nodes."""
    own, first = tally.filter(node=node), model.nodes.height
    if own.is_empty():
        raise unreached_error(node)
    if info.unmatched == "blend" and test.missing_side == LEFT:
        raise OptionError(
            f"{info.learner} divides missing values among all branches, so at cannot list None."
        )
    goes_left = _outcome.is_in(pl.lit(["true"] if test.left is None else test.left, pl.List(pl.String)))
    known = own.drop_nulls("outcome").with_columns(node=(~goes_left).cast(pl.Int64))
    missing = own.filter(_outcome.is_null())
    if test.left is not None and test.right is None:
        test = replace(test, right=known.filter(node=RIGHT)["outcome"].unique().sort().to_list())
    side = _missing_side(test, known, missing, info)
    children = _with_missing(known, missing, side)
    if (sides := children["node"].unique()).len() < 2:
        raise _one_sided_error(node, test, known, sides)
    if absent := sorted({*test.unsure_labels} - {*tally["outcome"].unique()}):
        warn(f"No row has {first_few(absent)} as its {test.feature.name!r}. Check the spelling.")
    tally = pl.concat([tally, children.with_columns(_side + first)])
    return _with_children(model, node, test, side, saw_missing=not missing.is_empty()), tally


def unreached_error(node: int) -> DataError:
    return DataError(f"No row of the data reaches node {node}, so it cannot be split.")


def _missing_side(
    test: ForcedTest, known: pl.DataFrame, missing: pl.DataFrame, info: ModelInfo
) -> int | None:
    """Choose the side that takes missing values, or return None if no branch takes them.

    As in CART, it is the side of lower cost, or with no missing rows the heavier. The right wins a tie.
    """
    if info.unmatched == "blend":
        return None
    if test.missing_side is not None:
        return test.missing_side
    if missing.is_empty():
        left, right = (float(known.filter(node=side)["weight"].sum()) for side in (LEFT, RIGHT))
        return None if info.unmatched == "stop" else LEFT if left > right * (1 + ROUNDING) else RIGHT
    if known["node"].n_unique() < 2:  # The threshold is beyond all the values, which is reported.
        return None

    if info.impurity == "squared_error":
        # The variance within each part is the same on either side. In this unit the rest cannot overflow.
        unit = 2.0 ** (math.frexp(max(pl.concat([known, missing])["mean"].abs()))[1] - 1)
        known, missing = (each.with_columns(pl.col("mean") / unit, impurity=0.0) for each in (known, missing))

    def cost(side: int) -> float:
        children = Tally(info.impurity).by_node(_with_missing(known, missing, side).drop("outcome"))
        is_barred = info.impurity == "poisson" and (children["mean"] == 0).any()
        return math.inf if is_barred else float((children["weight"] * children["impurity"]).sum())

    return LEFT if cost(LEFT) < cost(RIGHT) * (1 - TIE) else RIGHT


def _with_missing(known: pl.DataFrame, missing: pl.DataFrame, side: int | None) -> pl.DataFrame:
    """Add the missing rows to their `side`, or with none divide them in the shares of the known rows."""
    if side is not None:
        return pl.concat([known, missing.with_columns(node=pl.lit(side, pl.Int64))])
    shares = known.group_by("node").agg(share=_weight.sum()).with_columns(pl.col("share") / pl.sum("share"))
    parts = missing.drop("node").join(shares, how="cross").with_columns(_weight * pl.col("share"))
    return pl.concat([known, parts.select(known.columns)])


def _one_sided_error(node: int, test: ForcedTest, known: pl.DataFrame, sides: pl.Series) -> DataError:
    name = repr(test.feature.name)
    if known.is_empty():
        return DataError(f"The feature {name} is missing in every row at node {node}, so it splits nothing.")
    hint = f" Its values there are {first_few(known['outcome'].unique().sort().to_list())}."
    return DataError(
        f"With this at=, every row at node {node} would go {'left' if sides[0] == LEFT else 'right'}. "
        f"Choose one that lies among the values of {name}.{'' if test.left is None else hint}"
    )


def _with_children(
    model: NodeTable, node: int, test: ForcedTest, side: int | None, saw_missing: bool
) -> pl.DataFrame:
    nodes, parts_missing = model.nodes, test.bound is None and test.left is None
    branches = [
        (None, test.bound, test.left, side == LEFT),
        (test.bound, None, [] if parts_missing else test.right, side == RIGHT),
    ]
    children = pl.DataFrame(branches, {name: nodes.schema[name] for name in BRANCH_COLUMNS}, orient="row")
    children = children.with_columns(
        node_id=pl.int_range(2) + nodes.height,
        parent_id=pl.lit(node, pl.Int64),
        depth=pl.lit(nodes["depth"][node] + 1, pl.Int64),
        is_leaf=True,
    )
    threshold = math.inf if parts_missing else None if test.bound is None else float(test.bound)
    split = {"feature": test.feature.name, "threshold": threshold, "saw_missing": saw_missing}
    own = [nodes[name].clone().scatter(node, value) for name, value in split.items() if name in nodes.columns]
    return pl.concat([nodes.with_columns(own), children], how="diagonal")
