"""A forest or boosted trees as one SQL expression, which adds up a CASE expression for each tree."""

from pltree.export.sql.cases import Cases
from pltree.export.sql.terms import Terms
from pltree.model.ensembles import Combination
from pltree.model.likeliest import ROUNDING

_LARGEST_EXPONENT = 300.0  # PostgreSQL fails where a result would be too large or too small for a double.


class SumsSql:
    def __init__(self, model: Combination, terms: Terms) -> None:
        self._model, self._terms = model, terms
        self._n_classes = 0 if model.info.classes is None else len(model.info.classes)
        self._trees = [Cases(tree, terms) for tree in model.trees]

    def number(self) -> str:
        """The prediction of a regression."""
        return self._exp(self._score(0)) if self._model.name == "exp" else self._score(0)

    def probability(self, k: int) -> str:
        n_scores, one = len(self._model.start), self._terms.number(1)
        if self._model.name == "mean":
            return self._score(k)
        if n_scores > 1:
            odds = [self._exp(self._score(each)) for each in range(n_scores)]
            return f"{odds[k]} / {self._terms.sum(odds)}"
        if self._n_classes == 1:
            return one
        return f"{one} / ({one} + {self._exp(('-' if k else '') + self._score(0))})"

    def class_scores(self) -> dict[int, str]:
        """For each class, a number that is largest for the one that is predicted."""
        if self._model.info.traits.is_boosted and self._n_classes <= 2:
            scores = [self._terms.number(0), self._score(0)][: self._n_classes]
        else:
            scores = list(map(self._score, range(self._n_classes)))
        return with_tie_breaks(self._terms, dict(enumerate(scores)))

    def _score(self, k: int) -> str:
        """Score `k` in boosting. In a forest, the mean of the trees' numbers or of class `k`'s shares."""
        model = self._model
        if model.info.traits.is_boosted:
            own = (tree.sql(tree.model.nodes["prediction"]) for tree in self._trees[k :: len(model.start)])
            return self._terms.double(self._terms.sum([self._terms.number(model.start[k]), *own]))
        answers = (
            tree.class_share(k) if self._n_classes else tree.nodes["prediction"] for tree in model.trees
        )
        total = self._terms.sum([tree.sql(own) for tree, own in zip(self._trees, answers, strict=True)])
        return f"({self._terms.double(total)} / {len(self._trees)})"

    def _exp(self, exponent: str) -> str:
        most = self._terms.least([exponent, self._terms.number(_LARGEST_EXPONENT)])
        return f"EXP({self._terms.greatest([most, self._terms.number(-_LARGEST_EXPONENT)])})"


def with_tie_breaks(terms: Terms, scores: dict[int, str]) -> dict[int, str]:
    """Lower each score a little more than the one before, so that earlier classes win near ties.

    SQL compares exactly, whereas `predict` takes scores that differ only by rounding for equal.
    """
    handicaps = (terms.number(place * ROUNDING) for place in range(len(scores)))
    return {k: f"({scores[k]} - {handicap})" for k, handicap in zip(scores, handicaps, strict=True)}
