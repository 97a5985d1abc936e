"""The losses that boosting can lower.

A row's *prediction* is what the trees so far say of it, with a column for each score. It is kept in the form
that makes the derivatives cheapest. Where a score is a logarithm, a step then multiplies the prediction, and
no exponential is taken for any row. The columns are read and made one at a time, since those of a thousand
classes would not fit in memory together.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import ClassVar

import polars as pl

from pltree.measures import poisson_deviance
from pltree.runtime.kernels import repeated

ByScore = Callable[[int], pl.Series]  # Gives the column of one score.

_LEAST_HESSIAN = 1e-12  # Added to each, since a row that is predicted with certainty would have none.
_LEAST_SHARE = 1e-15


@dataclass(frozen=True)
class Loss(ABC):
    """The target `y` is a class's position, or a number divided by `target_scale`."""

    n_classes: int
    target_scale: float

    # A Newton step can overshoot without limit where the hessian is tiny, so steps in logarithms are capped.
    largest_step: ClassVar[float] = 5.0

    @property
    def n_scores(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    @property
    def step_scale(self) -> float:
        """What a step must be multiplied by to be that of the target as it was given."""
        return 1.0

    @property
    def hessian_scale(self) -> float:
        """The same for a hessian."""
        return 1.0

    @property
    def gradient_scale(self) -> float:
        """The same for a gradient over its hessian."""
        return self.step_scale

    @abstractmethod
    def start(self, means: list[float]) -> list[float]:
        """The best constant scores, from the mean of `y`, or from each class's share."""

    def first_prediction(self, start: float, y: pl.Series) -> pl.Series:
        """One score's column, for rows that all have that score at `start`."""
        return repeated(math.exp(start), len(y), pl.Float64)

    def changes(self, steps: pl.Series) -> pl.Series:
        """The steps of a tree's nodes as `moved` takes them."""
        return steps.exp()

    def moved(self, prediction: ByScore, changes: ByScore) -> Iterator[pl.Series]:
        return (prediction(score) * changes(score) for score in range(self.n_scores))

    def at_scores(self, start: Sequence[float], scores: ByScore, y: pl.Series) -> Iterator[pl.Series]:
        """The prediction of rows that have these scores, which are in the unit that the user's model has."""
        given = self.as_given(start)
        return self.moved(
            lambda k: self.first_prediction(start[k], y),
            lambda k: self.changes((scores(k) - given[k]) / self.step_scale),
        )

    @abstractmethod
    def derivatives(self, prediction: pl.Series, score: int, y: pl.Series) -> tuple[pl.Series, pl.Series]:
        """From one score's column: each row's gradient, with the sign that lowers its loss, and hessian."""

    @abstractmethod
    def of_rows(self, prediction: ByScore, y: pl.Series) -> pl.Series:
        """Each row's loss, for the target divided by `target_scale`."""

    def as_given(self, start: Sequence[float]) -> list[float]:
        return list(start)


class SquaredLoss(Loss):
    """The prediction is the residual."""

    largest_step = math.inf

    @property
    def step_scale(self) -> float:
        return self.target_scale

    def start(self, means: list[float]) -> list[float]:
        return means

    def first_prediction(self, start: float, y: pl.Series) -> pl.Series:
        return y - start

    def changes(self, steps: pl.Series) -> pl.Series:
        return steps

    def moved(self, prediction: ByScore, changes: ByScore) -> Iterator[pl.Series]:
        yield prediction(0) - changes(0)

    def derivatives(self, prediction: pl.Series, score: int, y: pl.Series) -> tuple[pl.Series, pl.Series]:
        return prediction, repeated(1.0, len(y), pl.Float64)

    def of_rows(self, prediction: ByScore, y: pl.Series) -> pl.Series:
        return prediction(0) * prediction(0)

    def as_given(self, start: Sequence[float]) -> list[float]:
        return [start[0] * self.target_scale]


@dataclass(frozen=True)
class QuantileLoss(SquaredLoss):
    """Pinball loss. It has no curvature, so a leaf's step is a quantile of its residuals."""

    quantile: float

    @property
    def gradient_scale(self) -> float:
        return 1.0

    def derivatives(self, prediction: pl.Series, score: int, y: pl.Series) -> tuple[pl.Series, pl.Series]:
        """A residual of exactly 0, as a common value gives, pulls neither way."""
        above, below = ((side).cast(pl.Float64) for side in (prediction > 0, prediction < 0))
        return above * self.quantile - below * (1 - self.quantile), repeated(1.0, len(y), pl.Float64)

    def of_rows(self, prediction: ByScore, y: pl.Series) -> pl.Series:
        return (residual := prediction(0)) * self.derivatives(residual, 0, y)[0]


class PoissonLoss(Loss):
    """The prediction is the predicted mean."""

    @property
    def hessian_scale(self) -> float:
        return self.target_scale

    def start(self, means: list[float]) -> list[float]:
        return [math.log(means[0])]

    def derivatives(self, prediction: pl.Series, score: int, y: pl.Series) -> tuple[pl.Series, pl.Series]:
        return y - prediction, prediction + _LEAST_HESSIAN

    def of_rows(self, prediction: ByScore, y: pl.Series) -> pl.Series:
        """The deviance."""
        return 2 * poisson_deviance(y, prediction(0).clip(_LEAST_SHARE))

    def as_given(self, start: Sequence[float]) -> list[float]:
        return [start[0] + math.log(self.target_scale)]


class TwoClassLoss(Loss):
    """Log loss. The prediction is the odds of the second class."""

    def start(self, means: list[float]) -> list[float]:
        return [math.log(max(means[1], _LEAST_SHARE) / max(means[0], _LEAST_SHARE))]

    def derivatives(self, prediction: pl.Series, score: int, y: pl.Series) -> tuple[pl.Series, pl.Series]:
        of_first = repeated(1.0, 1, pl.Float64) / (prediction + 1.0)
        below = of_first - 1.0  # Minus the probability of the second class.
        return of_first.zip_with(y > 0, below), repeated(_LEAST_HESSIAN, 1, pl.Float64) - of_first * below

    def of_rows(self, prediction: ByScore, y: pl.Series) -> pl.Series:
        return (1.0 / prediction(0)).zip_with(y > 0, prediction(0)).clip(None, 1 / _LEAST_SHARE).log1p()


class ManyClassLoss(Loss):
    """Log loss. The prediction is each class's probability."""

    def start(self, means: list[float]) -> list[float]:
        return [math.log(max(share, _LEAST_SHARE)) for share in means]

    def moved(self, prediction: ByScore, changes: ByScore) -> Iterator[pl.Series]:
        total = reduce(add, super().moved(prediction, changes))
        return (odds / total for odds in super().moved(prediction, changes))

    def derivatives(self, prediction: pl.Series, score: int, y: pl.Series) -> tuple[pl.Series, pl.Series]:
        # Adding one number to every score changes nothing, so the classes' steps together would overshoot.
        # The factor is Friedman's (2001).
        factor, rest = self.n_classes / max(1, self.n_classes - 1), repeated(1.0, 1, pl.Float64) - prediction
        return rest.zip_with(y == score, prediction * -1.0), prediction * rest * factor + _LEAST_HESSIAN

    def of_rows(self, prediction: ByScore, y: pl.Series) -> pl.Series:
        own = prediction(0)
        for score in range(1, self.n_scores):
            own = prediction(score).zip_with(y == score, own)
        return -own.clip(_LEAST_SHARE).log()
