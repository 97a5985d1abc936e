"""A boosted tree's steps, and its node table.

It is a regression tree of the step that each row would take alone, its gradient over its hessian, with the
hessian as the row's weight. A node's `mean` is that of those steps. Its `prediction` is what it adds to the
score: the same, drawn towards 0 by `l2` and times the learning rate.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.engine.objectives.newton import loss_removed
from pltree.engine.output.grown import Grown
from pltree.engine.output.table import to_model, trees_of
from pltree.learners.boosting.leaves import WHOLE
from pltree.learners.boosting.predictions import ScoreTotals, Setting
from pltree.model.info import ModelInfo
from pltree.model.monotonic import bounded
from pltree.model.nodes import NodeTable
from pltree.runtime.kernels import Columns, join_rows, joined, repeated, true_positions
from pltree.runtime.runs import Runs, batches

_NODES_AT_ONCE = 10_000


@dataclass(frozen=True)
class Member:
    grown: Grown  # In codes, with the counts of its sample.
    sums: Columns  # LEAF_SUMS of every node's subtree, as floats in the units of the rows' own derivatives.
    steps: pl.Series


@dataclass(frozen=True)
class StepRule:
    """How the sums at a node become the step that it adds to the score."""

    l2: float  # In the unit of the hessians.
    rate: float
    largest: float
    directions: pl.Series | None  # Of the features, where some are monotonic.

    def member(
        self, grown: Grown, leaf_sums: Columns, totals: ScoreTotals, best_steps: pl.Series | None = None
    ) -> Member:
        """A leaf's step is Newton's unless `best_steps` has it. An inner node then gets its leaves' mean."""
        if best_steps is not None:
            leaf_sums = leaf_sums | {"steps": best_steps * leaf_sums["hessian"].cast(pl.Float64)}
        parents, sums = grown.nodes["parent"].to_list(), {}
        for name, column in leaf_sums.items():
            own = column.to_list()
            for node in range(len(own) - 1, 0, -1):
                own[parents[node]] += own[node]
            sums[name] = pl.Series(own, dtype=column.dtype)
        sums["hessian"] += 1  # Rounded up, so that no node weighs 0.
        if best_steps is not None:
            best_steps = best_steps.zip_with(leaf_sums["n"] > 0, sums.pop("steps") / sums["hessian"])
        units = totals._asdict() | {"squares": totals.gradient / totals.hessian * totals.gradient}
        sums |= {name: sums[name].cast(pl.Float64) * (unit / WHOLE) for name, unit in units.items()}
        steps = sums["gradient"] / (sums["hessian"] + self.l2) if best_steps is None else best_steps
        steps = (steps * self.rate).clip(-self.largest, self.largest)
        if self.directions is not None:
            tests = grown.tests
            steps = bounded(
                steps, tests["node"], self.directions[tests["feature"]].set(tests["next_value"].is_null(), 0)
            )
        return Member(grown, sums, steps)


def node_tables(
    members: Sequence[Member], encoding: Encoding, setting: Setting, l2: float, info: ModelInfo
) -> Iterator[NodeTable]:
    """Write the members as node tables. `encoding` is the dataset's as it was read, before `in_codes`."""
    for batch in batches(pl.Series([len(member.steps) for member in members]), _NODES_AT_ONCE):
        yield from trees_of(_node_table(members[batch], encoding, setting, l2, info))


def _node_table(
    members: Sequence[Member], encoding: Encoding, setting: Setting, l2: float, info: ModelInfo
) -> NodeTable:
    grown = Grown.end_to_end([each.grown for each in members])
    sums = join_rows([each.sums for each in members])
    trees, tests = Runs.of_sizes(pl.Series([len(each.steps) for each in members])), grown.tests
    scale, weight = setting.loss.gradient_scale, sums["hessian"]
    removed = loss_removed(sums["gradient"], weight, repeated(l2, 1, pl.Float64))
    removed /= trees.spread(weight[trees.starts])
    left = true_positions((grown.nodes["branch"] == 0).fill_null(False))
    gain = (removed[left] + removed[left + 1] - removed[tests["node"]]).clip(0.0)
    # All the rows went left up to the cut's own code, and not only those of the sample.
    code = tests["value"].cast(pl.UInt32)
    codes = {"value": code, "next_value": (code + 1).set(tests["next_value"].is_null(), None)}
    values = {name: encoding.edge_of(tests["feature"], own.fill_null(0)) for name, own in codes.items()}
    # The sample's weights stay until the table is written, as they decide where unseen values go.
    grown = replace(grown, tests=tests.with_columns(**values, gain=gain))
    nodes = to_model(grown, replace(encoding, classes=None, target_scale=scale), info).nodes
    mean = sums["gradient"] / weight
    counted = {
        "n_rows": sums["n"],
        "weight": weight * (setting.loss.hessian_scale * setting.weight_unit),
        "impurity": (sums["squares"] / weight - mean * mean).clip(0.0) * scale * scale,
        "mean": mean * scale,
        "prediction": joined(each.steps for each in members) * setting.loss.step_scale,
    }
    return NodeTable(nodes.with_columns(**counted), info)
