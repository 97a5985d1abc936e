"""`pltree.fit`: a CART tree whose task, size and shrinkage are chosen on held-out rows."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import polars as pl

from pltree.algorithms.cart.learner import CART, CARTRegressor
from pltree.algorithms.options import refusal
from pltree.dataset.dataset import Dataset
from pltree.dataset.roles import ColumnNames
from pltree.nodes.columns import column
from pltree.nodes.model import Model, Validation
from pltree.pruning.cost_complexity import prune_cost_complexity
from pltree.pruning.shrinkage import shrink
from pltree.selection.folds import Dealing, Folds
from pltree.selection.metrics import Metric
from pltree.selection.rereading import KeptRows
from pltree.selection.steps import list_steps
from pltree.selection.trials import Curves, Trials, last_within, open_trials, unit_of_weight
from pltree.sources.opening import Data
from pltree.tree import Tree

Task = Literal["classification", "regression"]

_MOST_CLASSES = 20  # A target of whole numbers with more values than this is taken for an amount.
_FOLDS = 5
_ENOUGH_HELD_OUT = 15_000  # Once so many rows have been held out, further folds would change little.
_LARGE_ROWS = 1_000_000  # Beyond this, the tree that was validated is kept, and no second one is grown.
_LARGE_HELD_OUT = 250_000
_MOST_LEAVES = 1_000
_LEAF_DIVISOR = 5
_STRENGTHS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
_SLACK = 0.5  # A smaller tree is as good as the best if it is within this many paired standard errors.
_SLACK_OF_ROOT = 2.0  # The best of many subtrees often beats the root by chance, so it must do so clearly.


def fit(
    data: Data,
    target: str,
    *,
    task: Task | None = None,
    max_depth: int | None = None,
    max_leaf_nodes: int | None = None,
    groups: ColumnNames | None = None,
    time: str | None = None,
    seed: int = 0,
    **fit_options: Any,
) -> Tree:
    """A readable tree with good probabilities, with nothing to tune. Print it to see what was chosen.

    Args:
        task: By default, a numeric target that has a fraction, or more than 20 values, means "regression".
        max_leaf_nodes: The most leaves, for a tree that is to fit a page.
        groups: Names or a selector. Rows that agree in these columns are held out together.
        time: A column. The tree is then validated on rows later than those that it learnt from.
        fit_options: Those of a learner's `fit`, such as `exclude`, `weight` and `memory_limit`.
    """
    if task not in (None, "classification", "regression"):
        raise refusal("task", task, "None, 'classification' or 'regression'")
    limits: dict[str, Any] = {
        "max_depth": max_depth,
        "max_leaf_nodes": max_leaf_nodes,
        "category_penalty": 1.0,
    }
    dealing = Dealing(time is None, groups, time, seed)
    with open_trials(CART(**limits), data, target, dealing, fit_options) as trials:
        is_regression = _is_an_amount(trials.rows) if task is None else task == "regression"
        learner = CARTRegressor(**limits) if is_regression else CART(**limits)
        dataset = trials.load(learner)
        n_rows = dataset.n_rows
        folds = dealing.deal(
            trials.rows, dataset, max(10, n_rows // _LARGE_HELD_OUT) if n_rows > _LARGE_ROWS else _FOLDS
        )
        least_rows = max(
            1, round(math.sqrt(n_rows) / _LEAF_DIVISOR), n_rows // _MOST_LEAVES if n_rows > _LARGE_ROWS else 0
        )
        return Tree(
            _Candidate.of(trials, replace(learner, min_samples_leaf=least_rows), dataset, folds).chosen()
        )


def _is_an_amount(rows: KeptRows) -> bool:
    dtype, seen = rows.roles.target_dtype, set[Any]()
    for values in rows.read(y=column(rows.roles.target).unique()) if dtype.is_numeric() else ():
        if values.height > _MOST_CLASSES or (
            not dtype.is_integer() and (values["y"] != values["y"].floor()).any()
        ):
            return True
        if len(seen := seen | set(values["y"])) > _MOST_CLASSES:
            return True
    return False


@dataclass(frozen=True)
class _Candidate:
    """A grown tree, with the held-out loss of each of its subtrees at each strength of shrinkage."""

    grown: Model
    steps: pl.DataFrame
    metric: Metric
    curves: dict[float, Curves]
    losses: dict[float, pl.DataFrame]

    @classmethod
    def of(
        cls, trials: Trials, learner: CART | CARTRegressor, dataset: Dataset, folds: Folds
    ) -> "_Candidate":
        # The last folds are the ones that learn from the most rows, where folds go by time.
        tested = range(folds.count)[-math.ceil(_ENOUGH_HELD_OUT * folds.count / dataset.n_rows) :]
        is_large = dataset.n_rows > _LARGE_ROWS
        models = list(
            trials.grow(learner, dataset, [None] * (not is_large) + list(map(folds.training, tested)))
        )
        grown, unit = models[0], unit_of_weight(models[0])
        pairs = zip(models[len(models) - len(tested) :], tested, strict=True)
        held_out = [trials.hold_out(model, folds, fold, pl.lit(1 / unit)) for model, fold in pairs]
        steps, metric = list_steps(grown), Metric.of(grown, "brier")
        plain = Curves.of(held_out, steps["tried"])
        curves = {
            strength: replace(
                plain, folds=[replace(each, model=shrink(each.model, strength)) for each in held_out]
            )
            for strength in _STRENGTHS
        }
        return cls(grown, steps, metric, curves, {k: each.losses(metric) for k, each in curves.items()})

    def strength_at(self, step: int | None) -> float:
        def loss(strength: float) -> float:
            errors = self.losses[strength]["error"].fill_null(0)
            return float(f"{errors.min() if step is None else errors[step]:.10g}")

        return min(self.losses, key=loss)

    def chosen(self) -> Model:
        strength = self.strength_at(None)
        errors = self.losses[strength]["error"]
        spread = self.curves[strength].differences(self.metric, last_within(errors))["standard_error"]
        slack = (spread * _SLACK).scatter(len(spread) - 1, (spread[-1] or 0.0) * _SLACK_OF_ROOT)
        step = last_within(errors, slack)
        strength = self.strength_at(step)
        model = shrink(prune_cost_complexity(self.grown, self.steps["tried"][step]), strength)
        loss, standard_error = self.losses[strength].row(step)
        if loss is None:
            return model
        n_rows = sum(int(each.ends["n_rows"].sum()) for each in self.curves[strength].folds)
        validation = Validation(self.metric.name, loss, standard_error, errors[-1], n_rows)
        return replace(model, info=replace(model.info, validation=validation))
