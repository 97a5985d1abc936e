"""A boosted tree's steps, and its node table.

It is a regression tree of the step that each row would take alone, its gradient over its hessian, with the
hessian as the row's weight. A node's `mean` is that of those steps. Its `prediction` is what it adds to the
score: the same, drawn towards 0 by `l2` and times the learning rate.
"""

from dataclasses import dataclass, replace

import polars as pl

from pltree.algorithms.boosting.fits import Setting, Totals
from pltree.algorithms.boosting.trees import WHOLE
from pltree.dataset.encoding import Encoding
from pltree.engine.objectives.newton import loss_removed
from pltree.engine.output.grown import Grown
from pltree.engine.output.table import to_model
from pltree.nodes.model import Model, TreeInfo
from pltree.runtime.kernels import Columns, positions, repeated


@dataclass(frozen=True)
class Member:
    grown: Grown  # In codes, with the counts of its sample.
    sums: Columns  # LEAF_SUMS of every node's subtree, with `Totals` as floats.
    steps: pl.Series
    unit: float  # The step that a `mean` of 1 in `grown` stands for.

    @classmethod
    def of(
        cls,
        grown: Grown,
        unit: float,
        leaf_sums: Columns,
        totals: Totals,
        l2: float,
        rate: float,
        largest: float,
    ) -> "Member":
        parents, sums = grown.nodes["parent"].to_list(), {}
        for name, column in leaf_sums.items():
            own = column.to_list()
            for node in range(len(own) - 1, 0, -1):
                own[parents[node]] += own[node]
            sums[name] = pl.Series(own, dtype=pl.Int64)
        sums["hessian"] += 1  # Rounded up, so that no node weighs 0.
        sums |= {name: sums[name] * (total / WHOLE) for name, total in totals._asdict().items()}
        return cls(
            grown, sums, (sums["gradient"] / (sums["hessian"] + l2) * rate).clip(-largest, largest), unit
        )

    def model(self, encoding: Encoding, setting: Setting, l2: float, info: TreeInfo) -> Model:
        """`encoding` is that of the dataset as it was read."""
        (step, hessian), sums, tests = setting.loss.units, self.sums, self.grown.tests
        weight, mean = sums["hessian"], sums["gradient"] / sums["hessian"]
        removed = loss_removed(sums["gradient"], weight, repeated(l2, 1, pl.Float64)) / weight[0]
        left = positions(tests.height) * 2 + 1
        gain = (removed[left] + removed[left + 1] - removed[tests["node"]]).clip(0.0)
        # All the rows went left up to the cut's own code, and not only those of the sample.
        code, feature = tests["value"].cast(pl.UInt32), tests["feature"]
        values = {
            name: encoding.edge_of(feature, own.fill_null(0))
            for name, own in [
                ("value", code),
                ("next_value", (code + 1).set(tests["next_value"].is_null(), None)),
            ]
        }
        grown = replace(self.grown, tests=tests.with_columns(**values, gain=gain))
        model = to_model(grown, replace(encoding, classes=None, target_scale=step), info)
        counted = {
            "n_rows": sums["n"],
            "weight": weight * (hessian * setting.weight_unit),
            "impurity": model.nodes["impurity"].clip(0.0) * self.unit * self.unit,
            "mean": mean * step,
            "prediction": self.steps * step,
        }
        return Model(model.nodes.with_columns(**counted), info)
