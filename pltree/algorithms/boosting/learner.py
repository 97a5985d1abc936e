"""Gradient boosting for classes and for numbers: the options, and the rounds."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import polars as pl

from pltree.algorithms import options
from pltree.algorithms.boosting.coded_tree import CodedTree
from pltree.algorithms.boosting.fits import AllFits, Totals
from pltree.algorithms.boosting.losses import Loss, ManyClassLoss, PoissonLoss, SquaredLoss, TwoClassLoss
from pltree.algorithms.boosting.members import Member, node_tables
from pltree.algorithms.boosting.sample import Sample
from pltree.algorithms.boosting.trees import Arrived, GradientSplitter, in_codes
from pltree.algorithms.ensembles import EnsembleLearner, check_room
from pltree.dataset.dataset import Dataset
from pltree.dataset.encoding import Encoding
from pltree.dataset.load import EncodingOptions
from pltree.dataset.roles import Roles
from pltree.engine.grow import Rule, Stopping, grow
from pltree.engine.objectives.newton import Newton
from pltree.engine.output.grown import Grown
from pltree.ensemble import Ensemble
from pltree.errors import OptionError
from pltree.models.ensemble import EnsembleModel, member_info
from pltree.nodes.model import Impurity
from pltree.runtime.progress import Report, at_stage

_MOST_BINS = 65_000
_BYTES_PER_NODE, _BYTES_PER_CATEGORY, _BYTES_PER_TREE = 400, 40, 30_000


@dataclass(frozen=True, kw_only=True)
class _Boosting(EnsembleLearner):
    max_depth: int | None = 6
    learning_rate: float = 0.1
    min_samples_leaf: int | float = 20
    l2: float = 1.0
    max_bins: int = 255
    early_stopping: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (options.is_number(self.learning_rate) and 0 < self.learning_rate <= 1):
            raise options.refusal("learning_rate", self.learning_rate, "above 0 and at most 1")
        options.check_size(self, "min_samples_leaf", 1)
        options.check_number(self, "l2")
        options.check_whole(self, "max_bins", 2, most=_MOST_BINS)
        options.check_whole(self, "early_stopping", 1, optional=True)

    @abstractmethod
    def _loss(self, encoding: Encoding) -> Loss: ...

    def _encoding_options(self) -> EncodingOptions:
        return EncodingOptions(self._impurity() == "squared_error", self.max_bins, has_fixed_bins=True)

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        raise OptionError(
            "Boosting scores its splits by gradients that change in every round, so it has no one list of "
            "candidates. Use CART().candidate_splits or CARTRegressor().candidate_splits."
        )

    def _fit(self, dataset: Dataset, roles: Roles, report: Report | None) -> Ensemble:
        encoding, seed, loss = dataset.encoding, int(self.seed), self._loss(dataset.encoding)
        fits = AllFits.first(
            in_codes(dataset), loss, None if self.early_stopping is None else seed, roles.target
        )
        sample = Sample.of(dataset.n_rows, self._rows_wanted(dataset.n_rows), seed)
        l2 = self.l2 / fits.setting.weight_unit / loss.units[1]
        members: list[Member] = []
        totals, held_out_loss = fits.summary()
        losses, size, n_rounds = [held_out_loss], 0, 0
        for number in range(1, self.n_estimators + 1):
            shown = at_stage(report, f"round {number:,} of {self.n_estimators:,}")
            grown, units = zip(*self._grow(fits, sample, number, totals, l2, shown), strict=True)
            arrived = Arrived(fits, [CodedTree(tree, encoding) for tree in grown], totals)
            new = [
                Member.of(*own, l2, self.learning_rate, loss.largest_step)
                for own in zip(grown, units, arrived.leaf_sums(), totals, strict=True)
            ]
            members, size = members + new, size + sum(map(_size, grown))
            check_room(dataset.budget, size if self.early_stopping else size / number * self.n_estimators)
            fits = arrived.moved([member.steps for member in new])
            del arrived
            totals, held_out_loss = fits.summary()
            losses.append(held_out_loss)
            if self.early_stopping is None or number == 1 or held_out_loss < losses[n_rounds]:
                n_rounds = number
            elif number - n_rounds >= self.early_stopping:
                break

        info = self._info(roles, encoding.classes)
        del members[n_rounds * loss.n_scores :]
        trees = node_tables(members, encoding, fits.setting, l2, member_info(info, loss.combination))
        curve = None if self.early_stopping is None else tuple(losses)
        start = tuple(loss.as_given(fits.start))
        return Ensemble(EnsembleModel(tuple(trees), loss.combination, 0, info, start, None, curve))

    def _grow(
        self,
        fits: AllFits,
        sample: Sample,
        number: int,
        totals: list[Totals],
        l2: float,
        report: Report | None,
    ) -> Iterator[tuple[Grown, float]]:
        """A tree for each score, with its `Member.unit`. Small ones are grown together."""
        splitter = GradientSplitter(
            Newton(), fits.dataset.encoding.is_category, category_penalty=float(self.category_penalty)
        )
        stopping = Stopping(self.max_depth, pl.col("n_rows") >= pl.col("split_rows"))
        together = sample.trees_together(fits)
        for first in range(0, len(totals), together):
            scores = range(first, min(first + together, len(totals)))
            rows, units = sample.draw(fits, number, scores, totals)
            state = options.size_limits(2, self.min_samples_leaf) | {"l2": pl.lit(units["hessian"] * l2)}
            grown = grow(rows, Rule(splitter, stopping, state), report)
            yield from zip(
                map(grown.tree, range(len(scores))), units["hessian"] / units["gradient"], strict=True
            )


def _size(tree: Grown) -> int:
    return (
        _BYTES_PER_TREE + _BYTES_PER_NODE * tree.nodes.height + _BYTES_PER_CATEGORY * tree.categories.height
    )


@dataclass(frozen=True, kw_only=True)
class GradientBoosting(_Boosting):
    """Boosted trees that lower the log loss of two or more classes."""

    def _loss(self, encoding: Encoding) -> Loss:
        assert encoding.classes is not None
        return (TwoClassLoss if len(encoding.classes) == 2 else ManyClassLoss)(len(encoding.classes), 1.0)


@dataclass(frozen=True, kw_only=True)
class GradientBoostingRegressor(_Boosting):
    """Boosted trees for a number. With `loss="poisson"` it is a count or a rate, and is predicted above 0."""

    loss: Literal["squared_error", "poisson"] = "squared_error"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_choice(self, "loss", ("squared_error", "poisson"))

    def _impurity(self) -> Impurity:
        return "squared_error"

    def _loss(self, encoding: Encoding) -> Loss:
        return (PoissonLoss if self.loss == "poisson" else SquaredLoss)(0, encoding.target_scale)
