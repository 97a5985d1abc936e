"""How a rule set's rules vote. A rule *fires* for a row that meets all its conditions.

The class with the most votes among the rules that fire wins. Each class has two measures: its votes over
the number of rules that fire, and the vote of its narrowest rule that fires. The winner scores the larger of
its two, and the others the smaller. The probabilities are the shares of those scores.
"""

import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pltree.expressions import in_pairs, struct_of
from pltree.model.likeliest import Decision

VOTE_OF_THE_DEFAULT = 0.5  # In an ensemble, a rule set's vote for a row that none of its rules covers.
WHOLE_VOTE = 1000  # A rule's vote is its confidence in thousandths, so that sums of votes tie exactly.


def vote_of(confidence: pl.Series) -> pl.Series:
    return (confidence * WHOLE_VOTE + 0.5).floor().cast(pl.Int64).clip(1)


@dataclass(frozen=True)
class Ballot:
    """What is needed of the rules in order to count their votes.

    In its methods, `fired` has a Boolean expression for each rule, `zero` is a column of zeros, and `k` is
    the position of a class.
    """

    rules: pl.DataFrame  # The `class_id`, `vote` and `cover` of each rule.
    default: int  # The position of the class of a row that no rule covers.

    @cached_property
    def by_class(self) -> dict[int, list[tuple[int, int]]]:
        """The number and vote of each class's rules, with the narrowest rule first.

        The *listed* classes are the default and then the others that have any rule. That order decides a tie.
        """
        listed: dict[int, list[tuple[int, int]]] = defaultdict(list, {self.default: []})
        rules = self.rules.with_row_index("rule").sort("class_id", "cover", -pl.col("vote"), "rule")
        for rule, class_id, vote in rules.select("rule", "class_id", "vote").rows():
            listed[class_id].append((rule, vote))
        return dict(listed)

    def votes(self, fired: Sequence[pl.Expr], zero: pl.Expr) -> pl.Expr:
        """A struct of the `votes{k}` of each listed class."""
        return struct_of({f"votes{k}": _votes(own, fired, zero) for k, own in self.by_class.items()})

    def counted(self, fired: Sequence[pl.Expr], zero: pl.Expr) -> pl.Expr:
        """A struct of `n_fired`, and the `votes{k}` and `narrowest{k}` of each listed class."""
        by_class = self.by_class
        fields = {
            **{f"votes{k}": _votes(own, fired, zero) for k, own in by_class.items()},
            **{f"narrowest{k}": _narrowest(own, fired, zero) for k, own in by_class.items()},
            "n_fired": _votes([(rule, 1) for rule in range(len(fired))], fired, zero),
        }
        return struct_of(fields)

    def with_winner(self, counted: pl.Expr) -> pl.Expr:
        """Add the field `winner` to the struct that `votes` or `counted` gives.

        It is a step of its own, since polars cannot do this inside another struct's `eval`.
        """
        return Decision(0, self.default).with_winner(counted, {k: f"votes{k}" for k in self.by_class})

    def scores(self) -> dict[int, pl.Expr]:
        """Each listed class's score, as an expression over the fields that `with_winner` gives.

        A score means nothing for a row for which no rule fires.
        """
        scores = {}
        for k in self.by_class:
            both = pl.field(f"votes{k}") / pl.field("n_fired"), pl.field(f"narrowest{k}").cast(pl.Float64)
            own = pl.when(pl.field("winner") == k).then(pl.max_horizontal(both))
            scores[k] = own.otherwise(pl.min_horizontal(both))
        return scores

    def of_winner(self, counted: pl.Expr, amounts: dict[int, pl.Expr]) -> pl.Expr:
        """A struct of the winner's `class_id`, and its amount as a `vote` of at most 1."""
        own = pl.coalesce(pl.when(pl.field("winner") == k).then(amount) for k, amount in amounts.items())
        vote = pl.when(pl.field("n_fired") > 0).then(own / WHOLE_VOTE).otherwise(VOTE_OF_THE_DEFAULT)
        return self.with_winner(counted).struct.eval(
            [pl.field("winner").alias("class_id"), vote.alias("vote")]
        )


def _votes(rules: list[tuple[int, int]], fired: Sequence[pl.Expr], zero: pl.Expr) -> pl.Expr:
    votes = [pl.when(fired[rule]).then(pl.lit(vote, pl.Int32)).otherwise(0) for rule, vote in rules]
    return in_pairs(operator.add, votes or [zero])


def _narrowest(rules: list[tuple[int, int]], fired: Sequence[pl.Expr], zero: pl.Expr) -> pl.Expr:
    """The vote of the first of these rules that fires, or 0 if none does."""
    votes = [pl.when(fired[rule]).then(pl.lit(vote, pl.Int32)) for rule, vote in rules]
    return in_pairs(pl.coalesce, [*votes, zero])
