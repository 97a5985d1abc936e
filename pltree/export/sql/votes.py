"""A rule set or an ensemble that votes as one SQL expression, which adds up the votes for each class."""

from collections.abc import Iterable

from pltree.export.rules import rule_regions
from pltree.export.sql.blends import BlendSql
from pltree.export.sql.cases import Cases
from pltree.export.sql.terms import Terms
from pltree.model.ballot import VOTE_OF_THE_DEFAULT, WHOLE_VOTE
from pltree.model.ensembles import Combination
from pltree.model.rules import RuleTable


def rules_sql(model: RuleTable, terms: Terms, wanted: int | None) -> str:
    rules = _Rules(model, terms)
    return terms.winner(rules.votes, terms.classes(model.info)) if wanted is None else rules.proba(wanted)


def vote_sql(model: Combination, terms: Terms, wanted: int | None) -> str:
    """The winning class of a vote, or the share of the votes of the class that is `wanted`."""
    order = model.decision.precedence(len(model.info.class_list))

    def count_votes(ballots: Iterable[Iterable[str]], *, may_be_null: bool = False) -> str:
        """Each member's ballot has its vote for each class, in order of precedence."""
        votes = dict(zip(order, map(terms.sum, zip(*ballots, strict=True)), strict=True))
        if wanted is not None:
            return f"{votes[wanted]} / {terms.sum(votes.values())}"
        return terms.winner(terms.with_tie_breaks(votes), terms.classes(model.info), may_be_null=may_be_null)

    if sets := [_Rules(member, terms) for member in model.members if isinstance(member, RuleTable)]:
        return count_votes(map(rules.vote_for, order) for rules in sets)
    trees = [Cases(tree, terms) for tree in model.trees]
    sql = count_votes((_ballot(tree, terms, order) for tree in trees), may_be_null=True)
    if not any(tree.blending for tree in trees):
        return sql
    return terms.or_else(sql, count_votes(map(BlendSql(tree, terms).vote_for, order) for tree in model.trees))


def _ballot(tree: Cases, terms: Terms, order: list[int]) -> list[str]:
    """A tree's vote for each of these classes. All are NULL for a row that it blends."""
    chosen = terms.shared(tree.sql(tree.model.class_ids(), blends=False))
    vote = terms.shared(tree.sql(tree.model.confidence()))
    return [f"{vote} * CASE WHEN {chosen} = {k} THEN 1 ELSE 0 END" for k in order]


class _Rules:
    """A rule set's votes and scores in SQL, by the same steps as in `model/ballot.py`."""

    def __init__(self, model: RuleTable, terms: Terms) -> None:
        fired = [" AND ".join(map(terms.test, regions)) for regions in rule_regions(model)]
        by_class, self._terms, self._model = model.ballot.by_class, terms, model
        self._n_fired = terms.shared(terms.sum(f"CASE WHEN {test} THEN 1 ELSE 0 END" for test in fired))
        self.votes, self._narrowest = {}, {}
        for k, own in by_class.items():
            arms = [f"WHEN {fired[rule]} THEN {vote}" for rule, vote in own]
            self.votes[k] = terms.shared(terms.sum(f"CASE {arm} ELSE 0 END" for arm in arms))
            self._narrowest[k] = terms.shared(f"CASE {' '.join(arms)} ELSE 0 END") if arms else "0"
        self._winner = terms.winner(self.votes, list(map(str, range(len(model.info.class_list)))))

    def proba(self, k: int) -> str:
        equal = self._terms.number(1 / len(self._model.info.class_list))
        own = self._terms.double(self._score(k)) if k in self.votes else self._terms.number(0)
        return self._unless_none_fire(f"{own} / {self._terms.sum(map(self._score, self.votes))}", equal)

    def vote_for(self, k: int) -> str:
        """What the set gives this class as a member of an ensemble."""
        nothing = self._terms.number(0)
        if k not in self.votes:
            return nothing
        score = f"{self._terms.greatest(self._measures(k))} / {self._terms.number(WHOLE_VOTE)}"
        by_default = self._terms.number(VOTE_OF_THE_DEFAULT * (k == self._model.default))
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
