"""Choosing how far to prune by cross-validation (Breiman, Friedman, Olshen and Stone, 1984)."""

import dataclasses
import inspect
import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any, Literal

import polars as pl

from pltree.algorithms.base import Learner
from pltree.analysis.observations import Batch, observations
from pltree.errors import OptionError
from pltree.nodes.model import Model
from pltree.pruning.collapse import ROUNDING
from pltree.runtime.progress import progress_line
from pltree.runtime.store import Scratch
from pltree.selection.error_curve import error_curve, loss_changes
from pltree.selection.folds import Folds, Remembered
from pltree.sources.opening import Data, Source, open_source
from pltree.tree import Tree


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    """The pruned `tree`, and a `table` of the subtrees that it was chosen from, the largest first.

    Each row has the `alpha` from which that subtree is the best, its `n_leaves`, and its cross-validated
    `error` with the `standard_error`.
    """

    tree: Tree
    table: pl.DataFrame


def fit_pruned(
    learner: Learner,
    data: Data,
    target: str,
    *,
    folds: int = 5,
    rule: Literal["one_se", "min"] = "one_se",
    seed: int = 0,
    **fit_options: Any,
) -> Selection:
    """Fit a tree and prune it by cost-complexity, as far as cross-validation says.

    `rule="min"` takes the subtree of least error, and `"one_se"` the smallest within one standard error of
    that. `fit_options` are those of `learner.fit`. The data is read and encoded once for all the trees.
    """
    _check(learner, folds, rule, seed)
    given = inspect.signature(learner.fit).bind(data, target, **fit_options)
    given.apply_defaults()
    options = given.arguments
    source = open_source(data, storage_options=options["storage_options"], temp_dir=options["temp_dir"])
    source, roles = learner._with_roles(
        source, target, options["features"], options["categorical"], options["weight"]
    )
    source = Remembered(source)
    with Scratch(options["temp_dir"]) as scratch, progress_line(options["progress"]) as report:
        dataset = learner._load(source, roles, options["memory_limit"], scratch, options["client"])
        dealt = Folds(source, roles, dataset.n_rows, int(folds), int(seed))
        models = learner._learn(dataset, roles, [None, *map(dealt.training, range(dealt.count))], report)
        grown = Tree(next(models))
        learner._warn_about_small_weights(grown._model)
        path = grown.pruning_path().unique("alpha", keep="last", maintain_order=True)
        # Each subtree is tried at the geometric middle of the alphas for which it is the best.
        tried = (path["alpha"].sqrt() * path["alpha"].shift(-1).sqrt()).fill_null(math.inf)
        scale = _weight_scale(learner, grown._model, dealt.rows(), roles.weight)
        changes = [
            loss_changes(
                model, tried, source.schema, _scaled(model, dealt.held_out(fold), roles.weight, scale)
            )
            for fold, model in enumerate(models)
        ]

    table = path.select("alpha", "n_leaves").hstack(error_curve(changes, len(tried)))
    if len(table) > 1:  # Alpha 0 prunes nothing, not even the splits that gain nothing.
        table[0, "n_leaves"] = grown.n_leaves
    return Selection(grown.prune_cost_complexity(tried[_chosen(table, rule)]), table)


def _check(learner: Learner, folds: int, rule: str, seed: int) -> None:
    if not isinstance(learner, Learner):
        raise OptionError(f"fit_pruned takes a learner such as pltree.CART() first, not {learner!r:.80}.")
    if not isinstance(folds, Integral) or folds < 2:
        raise OptionError(f"folds must be a whole number from 2 up, not {folds!r}.")
    if rule not in ("one_se", "min"):
        raise OptionError(f"rule must be 'one_se' or 'min', not {rule!r}.")
    if not isinstance(seed, Integral) or not 0 <= seed < 2**64:
        raise OptionError(f"seed must be a whole number from 0 to 2**64 - 1, not {seed!r}.")


def _weight_scale(learner: Learner, grown: Model, rows: Source, weight: str | None) -> pl.Expr:
    """What a held-out row's weight is multiplied by: its class's weight, at a scale safe to square."""
    root = grown.nodes.row(0, named=True)
    mean_weight = root["weight"] / root["n_rows"]
    if getattr(learner, "class_weight", None) is None:
        return pl.lit(1 / mean_weight)
    batches = observations(grown, rows, weight, labelled=True)
    given = pl.concat(batch.outcomes.group_by("actual").sum() for batch in batches).group_by("actual").sum()
    counted = grown.nodes["class_counts"][0].struct.unnest().select(actual="label", counted="weight")
    both = given.join(counted, on="actual")
    factors = both["counted"] / mean_weight / both["weight"]
    return pl.col("actual").replace_strict(both["actual"], factors, default=0.0)


def _scaled(model: Model, rows: Source, weight: str | None, scale: pl.Expr) -> Iterator[Batch]:
    for batch in observations(model, rows, weight, labelled=True):
        yield Batch(batch.rows, batch.outcomes.with_columns(pl.col("weight") * scale))


def _chosen(table: pl.DataFrame, rule: str) -> int:
    """The last row, and so the smallest tree, among those that the rule allows."""
    error = pl.col("error").fill_null(0)  # A single row of data cannot be cross-validated.
    least = (error - error.min() <= ROUNDING * error.cum_max()).arg_true().last()
    slack = pl.col("standard_error").fill_null(0).get(least) if rule == "one_se" else 0.0
    return int(
        table.select((error - error.min() <= slack + ROUNDING * error.cum_max()).arg_true().last()).item()
    )
