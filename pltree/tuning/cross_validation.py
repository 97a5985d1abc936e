"""What cross-validation needs: data that is read once, models fitted on its folds, and their curves."""

import inspect
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from pltree.dataset.dataset import Choice, Dataset
from pltree.dataset.fold_assignment import FoldAssignment
from pltree.dataset.folds import Folds
from pltree.dataset.load import lasting_parts, load
from pltree.dataset.roles import RoleNames, Roles
from pltree.engine.output.grown import bytes_to_write
from pltree.errors import DataError, OptionError
from pltree.io.opening import Data, reading
from pltree.io.source import Source
from pltree.learners.base import Learner, TreeLearner, assign_roles, with_default_options
from pltree.learners.option_names import advice_about
from pltree.learners.validation_rows import as_validation, open_both
from pltree.measures import IntoExpr
from pltree.model.batches import Batch, batches_of
from pltree.model.likeliest import ROUNDING
from pltree.model.nodes import NodeTable
from pltree.model.shares import long_shares
from pltree.runtime.allocators import make_room_to_copy
from pltree.runtime.budget import Budget
from pltree.runtime.progress import Report, progress_line
from pltree.runtime.store import Scratch, Store
from pltree.tuning.held_out import HeldOut
from pltree.tuning.kept_rows import KeptRows
from pltree.tuning.metrics import Metric, mean_loss
from pltree.tuning.steps import leaf_spans, loss_sums_by_step


@dataclass(frozen=True)
class CrossValidation:
    """Data that has been opened once, on whose folds trees can be grown and validated."""

    rows: KeptRows
    names: RoleNames
    options: Mapping[str, Any]  # The keyword arguments of `Learner.fit`.
    budget: Budget
    scratch: Scratch
    report: Report | None
    validation: Callable[[Roles], Source] | None  # Gives the user's own validation rows, if there are any.

    def load(self, learner: Learner[Any]) -> Dataset:
        limit, client = self.options["memory_limit"], self.options["client"]
        roles = self.rows.roles
        return load(
            self.rows, roles, learner._encoding_options(), learner._budget(roles, limit), self.scratch, client
        )

    def grow(
        self, learner: Learner[Any], dataset: Dataset, choices: Sequence[Choice | None]
    ) -> Iterator[Any]:
        """A model for each choice of folds. That of a `TreeLearner` is a `NodeTable`."""
        roles = self.rows.roles.with_only(dataset.encoding.names)
        if roles.by:
            return learner._learn_by_groups(dataset, roles, choices, self.report)
        return learner._learn(dataset, roles, choices, self.report)

    def grow_packed(
        self,
        learner: TreeLearner,
        dataset: Dataset,
        choices: Sequence[Choice | None],
        without: Sequence[str] = (),
    ) -> Iterator[NodeTable]:
        """`grow`, for trees that wait together. They are packed, `without` columns that are not needed."""

        def packed(tree: NodeTable) -> tuple[NodeTable, int]:
            n_listed = sum(int(tree.nodes[name].list.len().sum()) for name in ("class_counts", "categories"))
            make_room_to_copy(n_bytes := bytes_to_write(tree.nodes.height, n_listed), dataset.budget)
            return tree.without(*without).packed(), n_bytes

        for tree, n_bytes in map(packed, self.grow(learner, dataset, choices)):
            make_room_to_copy(n_bytes, dataset.budget)
            yield tree

    def hold_out(
        self, model: NodeTable, folds: Folds, fold: int, grown: NodeTable, *, shrinks: bool
    ) -> HeldOut:
        """Sum a fold's held-out rows in its `model`, in units that all folds take from the `grown` tree."""
        rows = self.rows.only(folds.dataset, folds.held_out(fold))
        batches = partial(batches_of, source=rows, weight=self.rows.roles.weight, labelled=True)
        return self.summed(model, batches, grown, shrinks=shrinks)

    def summed(
        self,
        model: NodeTable,
        batches: Callable[[NodeTable], Iterable[Batch]],
        grown: NodeTable,
        *,
        shrinks: bool,
    ) -> HeldOut:
        """Sum the rows that `batches` reads for a tree. `shrinks` says whether its answers will be shrunk."""
        weight, outline = pl.col("weight") * _weight_scale(grown), outline_of(model)
        shares, n_listed = self._shares(model, "class_counts" if shrinks else "proba")
        make_room = partial(make_room_to_copy, bytes_to_write(outline.nodes.height, n_listed), self.budget)

        def weighed() -> Iterator[Batch]:
            return (Batch(batch.rows, batch.outcomes.with_columns(weight)) for batch in batches(outline))

        make_room()
        held_out = HeldOut.of(outline, shares, weighed, _unit_of_target(grown), self.budget.tree_bytes)
        make_room()
        return replace(held_out, model=outline.packed())

    def _shares(self, model: NodeTable, name: str) -> tuple[Store, int]:
        """The `long_shares` of a column, which every curve reads, and how many they are."""
        if model.info.classes is None:
            return Store({}), 0
        shares = long_shares(model.columns(name)[name], model.info)
        return Store.of(shares.to_dict(), self.scratch if self.budget.is_given else None), shares.height


def outline_of(tree: NodeTable) -> NodeTable:
    """The tree without its lists of classes, which may be large, unless it blends divided rows by them."""
    return tree.unpacked() if tree.blends else tree.without("class_counts", "proba")


@contextmanager
def open_cross_validation(
    caller: Callable[..., Any],
    learner: Learner[Any],
    data: Data,
    target: IntoExpr,
    assignment: FoldAssignment,
    fit_options: Mapping[str, Any],
    *,
    validation: Data | None = None,
    every_column: bool = False,
) -> Iterator[CrossValidation]:
    """Check the options of `caller` and open its data. The scratch files last until `with` is left.

    The learner serves only to say which columns can be used. The rows keep only those, unless `every_column`.
    """
    advice = advice_about(learner)
    if "learner" not in inspect.signature(caller).parameters:
        advice = {
            name: f"Use pltree.fit_pruned, which takes a learner. {how}" for name, how in advice.items()
        }
    # The splits of a start would have seen the held-out rows.
    options = with_default_options(
        fit_options, caller, f"pltree.{caller.__name__}", advice, without=["start"]
    )
    source, later = open_both(data, validation, assignment, options)
    source, roles, names = assign_roles(learner, source, target, options)
    roles = replace(roles, key=assignment.key(source.schema))
    if roles.key is not None and set(roles.key.columns) <= set(roles.by):
        raise OptionError(
            "groups= or time= names only columns of by=, so each held-out row would be in a group that has "
            "no tree. Leave it out, or name other columns."
        )
    schema = source.schema
    if every_column:
        schema = pl.Schema(
            {name: dtype for name, dtype in schema.items() if dtype not in (pl.Object, pl.Unknown)}
        )
    read = replace(roles, carried=tuple(schema)) if every_column else roles
    with Scratch(options["temp_dir"]) as scratch, progress_line(options["progress"]) as report, reading():
        budget = learner._budget(read, options["memory_limit"])
        rows = KeptRows(schema, lasting_parts(source, read.columns, budget, scratch), roles)
        weight = options["weight"]
        validating = None if later is None else partial(as_validation, later, target, weight, budget, scratch)
        yield CrossValidation(rows, names, options, budget, scratch, report, validating)


@dataclass(frozen=True)
class Curves:
    """The held-out losses of some folds' trees, at each step of one list of alphas."""

    folds: list[HeldOut]
    spans: list[pl.DataFrame]
    n_steps: int
    rows_are_related: bool

    @classmethod
    def of(cls, folds: Iterable[HeldOut], alphas: pl.Series, assignment: FoldAssignment) -> "Curves":
        folds = list(folds)
        spans = [leaf_spans(fold.model.unpacked(), alphas) for fold in folds]
        return cls(folds, spans, len(alphas), assignment.has_key)

    def shrunk(self, strength: float) -> "Curves":
        return replace(self, folds=[replace(fold, strength=strength) for fold in self.folds])

    def losses(self, metric: Metric, *, baseline: int | None = None) -> pl.DataFrame:
        """The mean loss, as `error`, and its `standard_error` at each step.

        With a `baseline`, they are those of each row's loss less its loss at that step. Such differences vary
        far less than the losses do.
        """
        changes = (
            replace(fold, model=fold.model.unpacked()).loss_changes(spans, metric, baseline)
            for fold, spans in zip(self.folds, self.spans, strict=True)
        )
        by_fold = [loss_sums_by_step(each, self.n_steps) for each in changes]
        sums = pl.concat(by_fold) if by_fold else loss_sums_by_step([], self.n_steps)
        unit = self.folds[0].unit if self.folds else 1.0
        curve = mean_loss(sums, rows_are_related=self.rows_are_related) * unit * unit
        return curve if baseline is not None else curve.with_columns(pl.col("error").clip(lower_bound=0))


def last_within(errors: pl.Series, slack: pl.Series | float = 0.0) -> int:
    """The last step, and so the smallest tree, whose error is within `slack` of the least."""
    error = pl.lit(errors).fill_null(0)  # A single row of data cannot be cross-validated.
    allowed = pl.lit(slack).fill_null(0) + ROUNDING * error.cum_max()
    return int(pl.select((error - error.min() <= allowed).arg_true().last()).item())


def _weight_scale(grown: NodeTable) -> pl.Expr:
    """What a held-out row's weight is multiplied by: its class's weight, at a scale safe to square."""
    classes, factors = grown.info.classes, grown.info.class_factors
    unit = grown.nodes["weight"][0] / grown.nodes["n_rows"][0]  # The mean weight of a row.
    if factors is None:
        return pl.lit(1 / unit)
    return pl.col("actual").replace_strict(classes, [factor / unit for factor in factors], default=0.0)


def _unit_of_target(grown: NodeTable) -> float:
    """The power of two just above the target's standard deviation. Dividing by it rounds nothing."""
    variance = grown.nodes["impurity"][0]
    if grown.info.classes is not None:
        return 1.0
    if variance == math.inf or (variance < sys.float_info.min and grown.nodes.height > 1):
        raise DataError(
            f"The target {grown.info.target!r} is too large or too small for its errors to be squared. "
            "Rescale it."
        )
    return 2.0 ** math.frexp(math.sqrt(variance))[1]
