"""A candidate rule from each node of a tree: its path, less the conditions that it does as well without.

All rules lose one condition at a time together, so that each step takes one pass over the rows.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from typing import TypeVar

import polars as pl

from pltree.learners.c45.routes import Recoding
from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c45.splitter import SLACK
from pltree.learners.c50.finishing import branch_labels
from pltree.learners.c50.rules.bits import WORTH_OF_A_BIT, DescriptionLength
from pltree.learners.c50.rules.conditions import Condition, Rule, RuleRows, codes_covered, count_without_each
from pltree.model.likeliest import Costs
from pltree.runtime.distributed import Distributed

Amount = TypeVar("Amount", float, pl.Series)

_LEAST_COVER, _LEAST_LIFT = 0.99, 0.95
_TIE = 1e-9
_RULES_IN_A_PASS = 10_000


def confidence(cover: Amount, errors: Amount) -> Amount:
    """Laplace's estimate of how often a rule is right."""
    return (cover - errors + 1) / (cover + 2)


def rules_of_nodes(tree: Skeleton, recoding: Recoding, costs: Costs | None) -> list[Rule]:
    """Make a rule for each node below the root that weighs 1 or more, children first and in branch order."""
    assert tree.groups is not None
    codes = tree.groups.sort("code").group_by("test", "branch").agg("code")
    listed = {(test, branch): tuple(own) for test, branch, own in codes.rows()}
    child = {key: test for test, key in enumerate(tree.tests["parent", "branch"].rows())}
    tests, branches = tree.tests.select("feature", "value", cut=recoding.cut).rows(), defaultdict(list)
    for test, branch, label, *_ in branch_labels(tree, costs).filter(pl.col("weight") > 1 - SLACK).rows():
        branches[test].append((branch, label))

    # Parents first and last branches first is the reverse of the order that is wanted.
    rules: list[Rule] = []
    pending = [(0, *each, tuple[Condition, ...]()) for each in branches[0]]
    while pending:
        test, branch, label, path = pending.pop()
        feature, value, cut = tests[test]
        own = (
            Condition(feature, listed[test, branch])
            if value is None
            else Condition(feature, (), value, cut, branch == 1)
        )
        rules.append(Rule((*path, own), label))
        if (below := child.get((test, branch))) is not None:
            pending += [(below, *each, rules[-1].conditions) for each in branches[below]]
    return rules[::-1]


@dataclass(frozen=True)
class RuleShortener:
    rows: Distributed[RuleRows]
    bits: DescriptionLength
    class_weights: list[float]
    n_rows: int
    costs: Costs | None  # How many times its weight each mistake counts.

    def candidates(self, rules: list[Rule]) -> list[Rule]:
        """Shorten the rules, and return the worthwhile ones, without repeats or unused categories."""
        outcomes: dict[Rule, Rule | bool] = {}  # Each rule leads to a shorter one, or to whether it is kept.
        pending = list(dict.fromkeys(rules))
        while pending:
            some, pending = pending[:_RULES_IN_A_PASS], pending[_RULES_IN_A_PASS:]
            counts = self.rows.reduce(
                partial(count_without_each, some, self.costs), partial(reduce, operator.add)
            )
            each = counts.select("cover", pl.min_horizontal("errors", "cover").alias("errors")).iter_rows()
            outcomes |= {
                rule: self._step(rule, list(islice(each, len(rule.conditions) + 1))) for rule in some
            }
            shorter = (outcomes[rule] for rule in some)
            pending = [
                rule
                for rule in dict.fromkeys([*pending, *shorter])
                if isinstance(rule, Rule) and rule not in outcomes
            ]
        kept: dict[tuple[frozenset[Condition], int], Rule] = {}
        for rule in rules:
            while isinstance(outcome := outcomes[rule], Rule):
                rule = outcome
            if outcome:
                kept.setdefault((frozenset(rule.conditions), rule.label), rule)
        return list(self._drop_unused_categories(list(kept.values())))

    def _step(self, rule: Rule, counts: list[tuple[float, float]]) -> Rule | bool:
        """Return the rule less one condition if that pays, and otherwise whether it is worth keeping."""
        *without, (cover, errors) = counts
        own, conditions = confidence(cover, errors), rule.conditions
        is_worth = self._information(rule.label, cover, errors) >= WORTH_OF_A_BIT * self.bits.of_set(
            conditions
        )
        if len(conditions) > 1:
            sure = [confidence(*each) for each in without]
            best = max(sure)
            if not is_worth or best >= own - _TIE:
                deepest = max(index for index, each in enumerate(sure) if each >= best - _TIE)
                return Rule(conditions[:deepest] + conditions[deepest + 1 :], rule.label)
        return (
            is_worth
            and cover > _LEAST_COVER
            and own >= _LEAST_LIFT * self.class_weights[rule.label] / self.n_rows
        )

    def _information(self, label: int, cover: float, errors: float) -> float:
        """The bits that the rule gives on whether each row is of its class."""
        own = self.class_weights[label]
        others, right = sum(self.class_weights) - own, cover - errors
        return _bits(own, others) - _bits(right, errors) - _bits(own - right, others - errors)

    def _drop_unused_categories(self, rules: list[Rule]) -> Iterator[Rule]:
        covered = iter(self.rows.reduce(partial(codes_covered, rules), _unite))
        for rule in rules:
            own = (each._replace(codes=tuple(sorted(next(covered)))) for each in rule.conditions)
            yield Rule(tuple(own), rule.label)


def _bits(*weights: float) -> float:
    """Give the total of some class weights times their entropy."""
    present = [weight for weight in weights if weight > SLACK]
    return sum(weight * math.log2(sum(present) / weight) for weight in present)


def _unite(found: list[list[set[int]]]) -> list[set[int]]:
    return [set[int]().union(*each) for each in zip(*found, strict=True)]
