"""A rule set or an ensemble as one SQL expression, which adds up the votes for each class.

An expression cannot name its parts, so each sum is written out wherever it is needed. The winner is found by
`CASE GREATEST(a, b) WHEN a THEN ... WHEN b THEN ... END`, whose first match decides a tie.
"""

from typing import TYPE_CHECKING

import polars as pl

from pltree.errors import OptionError, warn
from pltree.export.rules import rule_regions
from pltree.export.sql.cases import Cases, Output, class_to_give, terms_for, to_sql, warn_about_blends
from pltree.export.sql.sums import Sums, sum_of, with_head_starts
from pltree.models.ensemble import EnsembleModel, precedence
from pltree.models.firing import VOTE_OF_THE_DEFAULT, Ballot
from pltree.models.kinds import AnyModel, deciding
from pltree.models.rule_set import WHOLE_VOTE, RuleModel
from pltree.nodes.model import Model
from pltree.nodes.shares import class_list, class_vote

if TYPE_CHECKING:
    from pltree.export.sql.terms import Terms

_LONG = 1_000_000


def votes_to_sql(model: AnyModel, dialect: str, *, output: Output, label: object) -> str:
    if output not in ("prediction", "proba"):
        raise OptionError(
            f"output must be 'prediction' or 'proba', not {output!r}. Only a tree has leaf ids."
        )
    if isinstance(model := deciding(model), Model):
        return to_sql(model, dialect, output=output, label=label)
    sql = _written(model, dialect, output, label)
    if len(sql) > _LONG:
        warn(
            f"This SQL is {len(sql) / 1e6:.1f} MB long, and a database may take minutes to plan it. "
            "It grows with the classes times the leaves or rules. Use predict(), or fit a smaller model."
        )
    return sql


def _written(model: RuleModel | EnsembleModel, dialect: str, output: Output, label: object) -> str:
    terms, wanted = terms_for(model, dialect), class_to_give(model, output, label)
    if isinstance(model, EnsembleModel) and model.info.classes is None:
        return terms.finished(Sums(model, terms).number(), pl.Float64())
    classes = class_list(model)
    if isinstance(model, RuleModel):
        rules = _Rules(model, terms)
        if wanted is not None:
            return terms.finished(rules.proba(wanted), pl.Float64())
        votes = rules.votes
    elif model.combination != "vote":
        if wanted is not None:
            return terms.finished(Sums(model, terms).probability(wanted), pl.Float64())
        votes = Sums(model, terms).standings()
    else:
        votes = _votes_of_members(model, terms)
        if wanted is not None:
            return terms.finished(f"{votes[wanted]} / {sum_of(votes.values())}", pl.Float64())
        votes = with_head_starts(terms, votes)
    labels = (classes.to_physical() if classes.dtype.is_temporal() else classes).to_list()
    answers = {k: terms.value(labels[k], classes.dtype) for k in votes}
    may_blend = isinstance(model, EnsembleModel) and model.combination == "vote"
    return terms.finished(_for_the_winner(terms, votes, answers, may_be_null=may_blend), classes.dtype)


def _votes_of_members(model: EnsembleModel, terms: "Terms") -> dict[int, str]:
    """For each class, in order of precedence."""
    order, cast, trees = precedence(model), [], []
    for member in model.members:
        if isinstance(member, RuleModel):
            cast.append(list(map(_Rules(member, terms).vote_for, order)))
            continue
        trees.append(Cases(member, terms))
        cast.append([trees[-1].sql(class_vote(member, k)) for k in order])
    warn_about_blends(trees)
    return dict(zip(order, map(sum_of, zip(*cast, strict=True)), strict=True))


class _Rules:
    """The steps of `models/firing.py`."""

    def __init__(self, model: RuleModel, terms: "Terms") -> None:
        fired = [" AND ".join(map(terms.test, regions)) for regions in rule_regions(model)]
        by_class, self._terms, self._model = Ballot.of(model).by_class, terms, model
        self._n_fired = sum_of(f"CASE WHEN {test} THEN 1 ELSE 0 END" for test in fired)
        self.votes = {
            k: sum_of(f"CASE WHEN {fired[rule]} THEN {vote} ELSE 0 END" for rule, vote in own)
            for k, own in by_class.items()
        }
        self._winner = _for_the_winner(terms, self.votes, {k: str(k) for k in self.votes})
        arms = {k: [f"WHEN {fired[rule]} THEN {vote}" for rule, vote in own] for k, own in by_class.items()}
        self._narrowest = {k: f"CASE {' '.join(own)} ELSE 0 END" if own else "0" for k, own in arms.items()}

    def proba(self, k: int) -> str:
        equal = self._number(1 / len(class_list(self._model)))
        own = self._terms.double(self._score(k)) if k in self.votes else self._number(0)
        return self._unless_none_fire(f"{own} / {sum_of(map(self._score, self.votes))}", equal)

    def vote_for(self, k: int) -> str:
        """What the set gives this class as a member of an ensemble."""
        nothing = self._number(0)
        if k not in self.votes:
            return nothing
        score = f"{self._terms.greatest(self._measures(k))} / {self._number(WHOLE_VOTE)}"
        by_default = self._number(VOTE_OF_THE_DEFAULT * (k == self._model.default))
        return self._unless_none_fire(self._if_it_wins(k, score, nothing), by_default)

    def _score(self, k: int) -> str:
        both = self._measures(k)
        return self._if_it_wins(k, self._terms.greatest(both), self._terms.least(both))

    def _measures(self, k: int) -> list[str]:
        return [f"{self._terms.double(self.votes[k])} / NULLIF({self._n_fired}, 0)", self._narrowest[k]]

    def _if_it_wins(self, k: int, then: str, otherwise: str) -> str:
        return f"CASE WHEN {self._winner} = {k} THEN {then} ELSE {otherwise} END"

    def _unless_none_fire(self, answer: str, otherwise: str) -> str:
        return f"CASE WHEN {self._n_fired} > 0 THEN {answer} ELSE {otherwise} END"

    def _number(self, number: float) -> str:
        return self._terms.value(float(number), pl.Float64())


def _for_the_winner(
    terms: "Terms", votes: dict[int, str], answers: dict[int, str], *, may_be_null: bool = False
) -> str:
    arms = "".join(f"\nWHEN {total} THEN {answers[k]}" for k, total in votes.items())
    most = terms.greatest(list(votes.values()))
    return f"CASE {terms.dialect.case_operand(most) if may_be_null else most}{arms}\nEND"
