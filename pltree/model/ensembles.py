"""The ways in which an ensemble combines the answers of its members, which are trees or rule sets."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, ClassVar, Self, cast

import polars as pl

from pltree.errors import is_whole, refusal
from pltree.expressions import in_pairs, struct_of
from pltree.model.base import Model, Summands
from pltree.model.conditions import counted, show_label, show_number
from pltree.model.info import ModelInfo
from pltree.model.likeliest import Decision
from pltree.model.nodes import NodeTable
from pltree.model.planning import for_each_batch
from pltree.model.routing.routes import NODES_TOGETHER
from pltree.model.rules import RuleTable
from pltree.model.tree_sums import Scores, TreeSums
from pltree.runtime.kernels import chained, exp, joined, larger, repeated
from pltree.runtime.runs import in_groups

MEMBER_IDS = {"tree": "tree_id", "rules": "set_id"}  # The column that numbers the members in one table.


@dataclass(frozen=True, eq=False)
class Combination(Model):
    """An ensemble. Each subclass is one way to make an answer from those of the members in `tables`."""

    tables: tuple[NodeTable, ...] | tuple[RuleTable, ...]
    info: ModelInfo
    favoured: int = 0  # The position of the class that wins any tie that it is in.
    start: tuple[float, ...] = ()  # In boosting, each score before the first tree.
    oob_score: float | None = None  # For a forest: accuracy or R2 on rows that a tree did not learn from.
    validation_losses: tuple[float, ...] | None = None  # With early stopping: after 0, 1, 2... rounds.

    kind = "ensemble"
    name: ClassVar[str]  # What a file and the standalone scorer call this combination.
    # The fields above that a file of this combination holds in its metadata.
    stored_fields: ClassVar[tuple[str, ...]] = ("favoured", "start", "oob_score", "validation_losses")

    @property
    @abstractmethod
    def explanation(self) -> str:
        """How the members give one answer, in a sentence."""

    @property
    def members(self) -> Sequence[NodeTable | RuleTable]:
        return self.tables

    @property
    def trees(self) -> tuple[NodeTable, ...]:
        """The members, typed as trees, for a caller that knows that they are not rule sets."""
        return cast(tuple[NodeTable, ...], self.tables)

    @property
    def n_rounds(self) -> int:
        """The rounds of boosting, each of which adds a tree for every score."""
        return len(self.tables) // max(1, len(self.start))

    @property
    def decision(self) -> Decision:
        return Decision(favoured=self.favoured)

    def test_tables(self, *columns: str) -> Iterator[pl.DataFrame]:
        return (table for member in self.tables for table in member.test_tables(*columns))

    @property
    def size(self) -> str:
        return counted(len(self.tables), self.tables[0].kind, self.tables[0].kind + "s")

    @classmethod
    def member_info(cls, info: ModelInfo) -> ModelInfo:
        """The info that each member has, in an ensemble that has this `info`."""
        return info

    def with_info(self, **changes: Any) -> Self:
        members: Any = tuple(member.with_info(**changes) for member in self.tables)
        return replace(super().with_info(**changes), tables=members)

    def stored(self) -> tuple[Iterator[pl.DataFrame], dict[str, Any]]:
        tables, members = zip(*(member.stored() for member in self.tables), strict=True)
        number = MEMBER_IDS[members[0]["kind"]]
        numbered = (
            each.select(pl.repeat(i, pl.len(), dtype=pl.Int64).alias(number), pl.all())
            for i, own in enumerate(tables)
            for each in own
        )
        own = {name: getattr(self, name) for name in self.stored_fields}
        pieces = map(pl.concat, in_groups(numbered, NODES_TOGETHER))
        return pieces, {"kind": "ensemble", "members": members, "combination": self.name, **own}

    def head(self, n_rounds: int) -> Self:
        """The model of the first rounds or members. An out-of-bag score holds only for a whole forest."""
        if not (is_whole(n_rounds) and n_rounds >= 1):
            raise refusal("n", n_rounds, "a whole number from 1 up")
        if n_rounds >= self.n_rounds:
            return self
        return replace(self, tables=self.tables[: n_rounds * max(1, len(self.start))], oob_score=None)

    def classify(self, rows: pl.DataFrame) -> tuple[pl.Series, list[pl.Series]]:
        """The class follows from the probabilities, so the members are asked only once."""
        proba = rows.select(self._proba).to_series().struct.unnest().get_columns()
        return self.decision.of_columns(proba), proba


class Vote(Combination):
    """Each member gives one class a vote of at most 1. The probabilities are the shares of the votes."""

    name, stored_fields = "vote", ("favoured",)
    explanation = "Each member votes for one class, by its confidence."

    @property
    def deciding(self) -> Model:
        """A sole member needs no vote, and answers as it would alone."""
        return self.tables[0] if len(self.tables) == 1 else self

    def predict_class_id(self) -> pl.Expr:
        names = {k: str(k) for k in range(len(self.info.class_list))}
        return self.decision.with_winner(self._votes(), names).struct.field("winner")

    def predict_proba(self) -> pl.Expr:
        names = self.info.class_names
        total = pl.sum_horizontal(pl.field(str(k)) for k in range(len(names)))
        shares = [(pl.field(str(k)) / pl.field("total")).alias(name) for k, name in enumerate(names)]
        return self._votes().struct.with_fields(total=total).struct.eval(shares)

    def summands(self, class_id: int | None) -> Summands:
        """A tree gives a class its probability where it predicts that class, and otherwise nothing."""
        shares = [member.summands(class_id).amounts[0] for member in self.tables]
        votes = [
            own.set(tree.class_ids() != class_id, 0.0) for tree, own in zip(self.trees, shares, strict=True)
        ]
        return Summands(self.trees, votes, actual=self._votes().struct[class_id or 0])

    def _votes(self) -> pl.Expr:
        """A struct with the sum of the votes for each class, in a field that is named by its position."""
        ballots = {str(index): member.vote() for index, member in enumerate(self.members)}
        members = [pl.field(name).struct for name in ballots]

        def votes_for(k: int) -> pl.Expr:
            votes = [pl.when(each["class_id"] == k).then(each["vote"]).otherwise(0.0) for each in members]
            return in_pairs(operator.add, votes).alias(str(k))

        return struct_of(ballots).struct.eval(list(map(votes_for, range(len(self.info.class_list)))))


class Additive(Combination):
    """The answer is made from the sums of the trees' answers.

    A plan with a step for each depth of each of 500 trees would take polars a long time to make. So the plan
    has one elementwise step, which walks a batch of rows through all the trees. It streams like any other.
    """

    @abstractmethod
    def answers(self, sums: Scores) -> Scores:
        """From the trees' sums, the predicted number or a column of probabilities for each class."""

    @cached_property
    def sums(self) -> TreeSums:
        return TreeSums(self.trees, self.routes, self.start)

    def predict(self) -> pl.Expr:
        if self.info.classes is not None:
            return super().predict()
        return self._for_each_batch(operator.itemgetter(0), pl.Float64()).cast(self.info.answer_dtype)

    def predict_class_id(self) -> pl.Expr:
        return self._for_each_batch(self.decision.of_columns, pl.UInt32())

    def predict_proba(self) -> pl.Expr:
        names = self.info.class_names
        return self._for_each_batch(partial(_as_struct, names), pl.Struct(dict.fromkeys(names, pl.Float64)))

    def scores(self, rows: pl.DataFrame) -> Scores:
        """The trees' sums for a frame that begins with the `tested_features`."""
        by_slice = map(self.sums.of, self.routes.in_slices(rows, self.sums.rows_at_once))
        return [joined(own) for own in zip(*by_slice, strict=True)]

    def _for_each_batch(self, finish: Callable[[Scores], pl.Series], dtype: pl.DataType) -> pl.Expr:
        """An expression in which `finish` makes one column from each batch's `answers`."""
        # These cached properties are made now, or else each thread that gets a batch might make its own.
        _ = self.sums, self.routes.walk
        return for_each_batch(self.tested_features, partial(self._of_batch, finish), dtype)

    def _of_batch(self, finish: Callable[[Scores], pl.Series], rows: pl.DataFrame) -> pl.Series:
        slices = self.routes.in_slices(rows, self.sums.rows_at_once)
        return chained(finish(self.answers(self.sums.of(some))) for some in slices)


class Mean(Additive):
    """A forest, which gives the mean of its trees' answers."""

    name = "mean"

    @property
    def explanation(self) -> str:
        answers = "predictions" if self.info.classes is None else "probabilities"
        return f"It gives the mean of the trees' {answers}."

    def answers(self, sums: Scores) -> Scores:
        # The divisor is a column, since polars would multiply by a scalar's reciprocal, which is less exact.
        count = repeated(len(self.tables), len(sums[0]), pl.Float64)
        return [each / count for each in sums]

    def summands(self, class_id: int | None) -> Summands:
        return Summands(
            self.trees, [tree.summands(class_id).amounts[0] / len(self.trees) for tree in self.trees]
        )


class Sum(Additive):
    """Gradient boosting. It predicts a *score*, which is its `start` plus the answers of its trees."""

    name = "sum"

    @property
    def explanation(self) -> str:
        return f"The trees add to {self._score}, which starts at {show_number(self.start[0])}."

    @property
    def _score(self) -> str:
        return "the prediction"

    @classmethod
    def member_info(cls, info: ModelInfo) -> ModelInfo:
        """A tree predicts a step in a score, whatever the target is."""
        return replace(
            info, target_dtype=pl.Float64(), classes=None, class_factors=None, impurity="squared_error"
        )

    def answers(self, sums: Scores) -> Scores:
        return sums

    def summands(self, class_id: int | None) -> Summands:
        """The raw score, since the answer that is made from it may be no sum.

        Two classes share one score, the log odds of the second. The first class's score is its negative.
        """
        n_scores = len(self.start)
        score, sign = (class_id or 0) % n_scores, -1 if class_id == 0 and n_scores == 1 else 1
        own = self.trees[score::n_scores]
        return Summands(own, [tree.nodes["prediction"] * sign for tree in own], self.start[score] * sign)


class ExpOfSum(Sum):
    """Gradient boosting whose score is the logarithm of its prediction."""

    name, _score = "exp", "the logarithm of the prediction"

    def answers(self, sums: Scores) -> Scores:
        return [exp(sums[0])]


class Softmax(Sum):
    """Gradient boosting with a score for each class, to which the trees add in turn.

    With two classes there is only one score, which is the log odds of the second.
    """

    name = "softmax"

    @property
    def explanation(self) -> str:
        if len(self.start) == 1:
            return super().explanation
        return f"The trees add in turn to the scores of the {len(self.start):,} classes."

    @property
    def _score(self) -> str:
        return f"the log odds of {show_label(self.info.class_names[-1])}"

    def answers(self, sums: Scores) -> Scores:
        sums = [sums[0] * 0.0, sums[0]] if len(self.info.class_list) == 2 else sums
        most = reduce(larger, sums)
        odds = [exp(each - most) for each in sums]
        total = sum(odds[1:], odds[0])
        return [each / total for each in odds]


COMBINATIONS: dict[str, type[Combination]] = {
    kind.name: kind for kind in (Vote, Mean, Sum, ExpOfSum, Softmax)
}


def _as_struct(names: Sequence[str], shares: Scores) -> pl.Series:
    return pl.DataFrame(dict(zip(names, shares, strict=True))).to_struct()
