"""Selecting among candidate rules, so that the rules and their mistakes can be stated in the fewest bits.

Rows that have one class and are covered by the same candidates act alike, so they are taken together as a
*profile*. An *entry* is a profile with one of the candidates that cover it.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pltree.learners.c45.splitter import SLACK
from pltree.learners.c50.rules.bits import WORTH_OF_A_BIT, log_factorial
from pltree.model.likeliest import Costs
from pltree.runtime.kernels import larger, repeated, scattered, stable_order, true_positions
from pltree.runtime.runs import Runs, batches

_CLEAR_MARGIN, _NO_ERRORS = 1e-4, 1e-3
_ENTRIES_AT_ONCE = 250_000


@dataclass(frozen=True)
class Profiles:
    y: pl.Series
    n: pl.Series
    weight: pl.Series
    entries: Runs  # The entries of each profile.
    rule: pl.Series  # The candidate of each entry.
    n_rules: int

    @classmethod
    def of(cls, table: pl.DataFrame, n_rules: int) -> "Profiles":
        entries, rule = Runs.of_sizes(table["rules"].list.len()), table["rules"].explode(empty_as_null=False)
        return cls(table["y"], table["n"], table["weight"], entries, rule.rechunk(), n_rules)

    @cached_property
    def by_rule(self) -> tuple[Runs, pl.Series]:
        """The profiles that each candidate covers."""
        order = stable_order(self.rule)
        return Runs.of_ids(self.rule[order], self.n_rules), self.entries.ids[order]

    def covered_by(self, rule: int) -> pl.Series:
        runs, profile = self.by_rule
        return profile.slice(runs.starts[rule], runs.sizes[rule])

    def counts(self, label: pl.Series, weight: pl.Series) -> pl.DataFrame:
        """The `n_rows`, `cover` and `errors` of each candidate, by these weights of the profiles."""
        runs, profile = self.by_rule
        own, is_right = weight[profile], self.y[profile] == runs.spread(label)
        sums = {"n_rows": self.n[profile], "cover": own, "errors": own.set(is_right, 0.0)}
        return pl.DataFrame({name: runs.sum(column) for name, column in sums.items()})


def first_cover(profiles: Profiles, rules: pl.DataFrame, least_weight: float) -> list[int]:
    """Choose for each class its surest rules that still add enough rows.

    The table `rules` has `label`, `vote`, `cover` and `errors`.
    """
    taken = []
    rules = rules.with_row_index("rule").filter(pl.col("cover") - pl.col("errors") > least_weight - SLACK)
    for (label,), own in rules.sort(-pl.col("vote"), "rule").group_by("label", maintain_order=True):
        is_own = profiles.y == label
        signed = profiles.weight.zip_with(is_own, profiles.weight * -1)
        # The class's weight that is not yet covered, less the weight of other classes that is.
        room = float(profiles.weight.filter(is_own).sum())
        for rule in own["rule"]:
            if room <= SLACK:
                break
            added = signed[covered := profiles.covered_by(rule)]
            if added.sum() > least_weight + _CLEAR_MARGIN:
                taken.append(rule)
                room -= float(added.abs().sum())
                signed.scatter(covered, 0.0)
    return taken


class RuleSelection:
    """A set of candidates, with the change in its errors that adding or removing each one would make."""

    def __init__(
        self, profiles: Profiles, rules: pl.DataFrame, n_classes: int, costs: Costs | None, start: list[int]
    ) -> None:
        """The candidates of one class must be adjacent in `rules`, which has `label`, `vote` and `bits`."""
        self._profiles, self._rules, self._n_classes = profiles, rules, n_classes
        self._costs = None if costs is None else pl.Series([cost for own in costs for cost in own])
        self.chosen = scattered(rules.height, pl.Series(start, dtype=pl.UInt32), repeated(1, 1, pl.Int64), 0)
        # This is each profile's loss. A profile that no rule covers counts as an error.
        self._loss = profiles.weight.clone()
        self._change = repeated(0.0, len(profiles.rule), pl.Float64)  # Each entry's part of `_by_rule`.
        self._by_rule = repeated(0.0, rules.height, pl.Float64)
        self._recount(true_positions(profiles.entries.sizes > 0))

    def improve(self, error_rate: float, n_rows: int, order: pl.Series) -> None:
        """Add or remove the one best candidate, until that no longer helps. `order` ranks them for ties."""
        per_error = math.log2(max(1, self._n_classes - 1) / error_rate)
        per_right, bits = -math.log2(1 - error_rate), self._rules["bits"]

        def lengths(of_rules: pl.Series, errors: pl.Series) -> pl.Series:
            """Give the bits that state the rules and their errors, in hundredths of a bit."""
            total = of_rules.clip(0.0) * WORTH_OF_A_BIT + errors * per_error + (n_rows - errors) * per_right
            return (total * 100 + 0.5).floor()

        last = length = None
        while len(bits):
            is_in, errors = self.chosen > 0, float(self._loss.sum())
            count = int(is_in.sum())
            now = pl.Series([float(bits.filter(is_in).sum()) - log_factorial(count)])
            length = lengths(now, pl.Series([errors]))[0] if length is None else length
            changed = (math.log2(max(1, count)) - bits).zip_with(is_in, bits - math.log2(count + 1))
            new = lengths(changed + now[0], self._by_rule + errors)
            is_allowed = (is_in & (new <= length)) | ((new < length) & (errors >= _NO_ERRORS))
            is_allowed = is_allowed if last is None else is_allowed.scatter(last, False)
            if not is_allowed.any():
                return
            length = new.filter(is_allowed).min()
            best = true_positions(is_allowed & (new == length))
            best = best[order[best].arg_sort()]
            last = removals[-1] if len(removals := best.filter(is_in[best])) else best[0]
            self.chosen.scatter(last, 1 - self.chosen[last])
            self._recount(self._profiles.covered_by(last))

    def is_covered(self) -> pl.Series:
        """Mark the profiles that some chosen rule covers."""
        return self._profiles.entries.sum(self.chosen[self._profiles.rule]) > 0

    def _recount(self, touched: pl.Series) -> None:
        for some in batches(self._profiles.entries.sizes[touched], _ENTRIES_AT_ONCE):
            self._recount_some(touched[some])

    def _recount_some(self, touched: pl.Series) -> None:
        """Update these profiles' losses, and the change that adding or removing each rule would make."""
        profiles, size = self._profiles, self._n_classes
        entries = profiles.entries.select(touched)
        rule, profile = entries.of(profiles.rule), entries.runs.ids
        label, vote, chosen = self._rules["label"][rule], self._rules["vote"][rule], self.chosen[rule]
        classes = Runs.of_equal(profile, label)
        by_profile = Runs.of_equal(profile[classes.starts])
        score = _score(classes.sum(vote * chosen), label[classes.starts], size)
        best = by_profile.max(score)
        is_best = score == by_profile.spread(best)
        rival = by_profile.spread(by_profile.max(score.set(is_best, 0))).zip_with(
            is_best, by_profile.spread(best)
        )
        new_best = larger(classes.spread(score) + vote * (1 - 2 * chosen) * size, classes.spread(rival))

        y, weight = profiles.y[touched], profiles.weight[touched]
        loss = self._loss_of(best, y, weight)
        change = self._loss_of(new_best, y[profile], weight[profile]) - loss[profile]
        difference = change - entries.of(self._change)
        moved = pl.DataFrame({"rule": rule, "by": difference}).filter(difference != 0).group_by("rule").sum()
        self._by_rule = self._by_rule + scattered(len(self._by_rule), moved["rule"], moved["by"], 0.0)
        self._loss.scatter(touched, loss)
        self._change.scatter(entries.positions, change)

    def _loss_of(self, best: pl.Series, y: pl.Series, weight: pl.Series) -> pl.Series:
        size = self._n_classes
        winner, has_votes = _winner(best, size)
        if self._costs is None:
            return weight.set(has_votes & (winner == y), 0.0)
        return (weight * self._costs[winner * size + y]).zip_with(has_votes, weight)


def _score(votes: pl.Series, label: pl.Series, n_classes: int) -> pl.Series:
    """A class and its votes as one integer. More votes score higher, and on a tie the earlier class does.

    >>> scores = _score(pl.Series([5, 5, 0]), pl.Series([0, 1, 2]), 3)
    >>> scores.to_list(), [each.to_list() for each in _winner(scores, 3)]
    ([17, 16, 0], [[0, 1, 2], [True, True, False]])
    """
    return votes * n_classes + (n_classes - 1 - label)


def _winner(score: pl.Series, n_classes: int) -> tuple[pl.Series, pl.Series]:
    """The class of each `_score`, and whether it has any votes."""
    return n_classes - 1 - score % n_classes, score >= n_classes
