"""C4.5's blend as SQL: the steps of `model/routing/blend.py`, for a row that a CASE cannot follow.

A class's share at a node is the sum over its branches of a *factor* times the share below. The factor is 1 if
the row takes the branch, the branch's fraction if the row takes none, and otherwise 0:

    (<the share below> * CASE WHEN x <= 2 THEN 1 WHEN x IS NULL THEN 0.4 ELSE 0 END + ...)
"""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pltree.export.regions import Region, split_regions, with_rest
from pltree.export.sql.terms import Terms
from pltree.model.likeliest import BLENDED_TIE
from pltree.model.nodes import NodeTable
from pltree.runtime.kernels import scattered

_MOST_NESTED = 8  # Parsers limit how deeply sums are nested, so a deeper tree is written in layers.
_MOST_SUBTREES = 4  # Each factor lists the labels of its siblings, so more subtrees are divided into groups.
_NEVER_CHEAPEST = 1e300


@dataclass(frozen=True)
class _Sum:
    """The `leaves` of a split as one CASE, plus each factor times the sum `below` it."""

    leaves: str | None
    below: list[tuple[str, "_Sum"]]
    height: int


class BlendSql:
    """A tree's answers for any row, divided or not. They hold the marks of `Terms.shared`."""

    def __init__(self, model: NodeTable, terms: Terms) -> None:
        self._blend, self._terms, self._splits = model.blend, terms, split_regions(model)
        self._fractions = dict(self._blend.fractions.select("child", "fraction").rows())
        by_class = (self._blend.shares.filter(class_id=k) for k in range(self._blend.n_classes))
        self._shares = [scattered(model.nodes.height, own["node"], own["share"], 0.0) for own in by_class]
        self._order = self._blend.decision.precedence(self._blend.n_classes)
        self._share_sums: dict[int, str] = {}

    def probability(self, k: int) -> str:
        if self._blend.prior is None:
            return self._share(k)
        prior = self._terms.number(float(self._blend.prior.filter(class_id=k)["root"].sum()))
        return f"({prior} + ({self._share(k)} - {prior}) / (1 + 1 / {self._size}))"

    def label(self, answers: list[str]) -> str:
        """The predicted class, as its entry in `answers`: the first class that no later one beats."""
        *others, last = order = self._order
        arms = (f"WHEN {self._beats([k], order[i + 1 :])}\nTHEN {answers[k]}" for i, k in enumerate(others))
        return "\n".join(["CASE", *arms, f"ELSE {answers[last]}", "END"]) if others else answers[last]

    def vote_for(self, k: int) -> str:
        """What the tree gives this class as a member of an ensemble."""
        place = self._order.index(k)
        earlier, later = self._order[:place], self._order[place + 1 :]
        tests = [self._beats([k], later)] if later else []
        tests += [f"NOT ({self._beats(earlier, [k, *later])})"] if earlier else []
        own = self.probability(k)
        return f"CASE WHEN {' AND '.join(tests)} THEN {own} ELSE 0 END" if tests else own

    def _beats(self, earlier: list[int], later: list[int]) -> str:
        """Whether the best of some classes beats the best of some others, or is tied with it."""
        terms = self._terms
        if self._blend.decision.costs is None:
            one, other = (terms.greatest(list(map(self._share, some))) for some in (earlier, later))
            return f"{one} > {other} - {terms.number(BLENDED_TIE)}"
        one, other = (terms.least([self._costs[k] for k in some]) for some in (earlier, later))
        return f"{one} <= {other} * {terms.number(1 + BLENDED_TIE)}"

    def _share(self, k: int) -> str:
        if k not in self._share_sums:
            self._share_sums[k] = self._terms.shared(self._blended(self._shares[k]))
        return self._share_sums[k]

    @cached_property
    def _size(self) -> str:
        sizes = self._blend.shares.group_by("node").agg(pl.sum("weight")).sort("node")["weight"]
        return self._terms.shared(self._blended(sizes))

    @cached_property
    def _costs(self) -> list[str]:
        """The expected cost of predicting each class. One with no share is never predicted."""
        written, never = [], self._terms.number(_NEVER_CHEAPEST)
        for share, costs in zip(self._shares, self._blend.decision.costs or (), strict=True):
            by_node = sum((each * cost for each, cost in zip(self._shares, costs, strict=True)), share * 0)
            sql = f"CASE WHEN {self._blended(share)} > 0 THEN {self._blended(by_node)} ELSE {never} END"
            written.append(self._terms.shared(sql))
        return written

    def _blended(self, values: pl.Series) -> str:
        """The values of the leaves that a row's parts reach, weighted by those parts."""
        below: list[_Sum | float] = values.to_list()
        for node, split in reversed(self._splits.items()):
            first, *others = (below[child] for child in split.branches)
            is_constant = isinstance(first, float) and all(each == first for each in others)
            below[node] = first if is_constant else self._sum_of_branches(split.branches, below)
        root = below[0]
        return self._write(root, root.height) if isinstance(root, _Sum) else self._terms.number(root)

    def _sum_of_branches(self, branches: dict[int, Region], below: list[_Sum | float]) -> _Sum:
        """The sum for a row that takes one of these branches of a split, or no branch of that split."""
        subtrees = {child: each for child in branches if isinstance(each := below[child], _Sum)}
        rest, number, leaves = with_rest(branches, "blend").rest, self._terms.number, None
        if len(subtrees) > _MOST_SUBTREES and rest.barred:
            middle = list(subtrees)[len(subtrees) // 2]
            halves = [{c: r for c, r in branches.items() if (c < middle) == side} for side in (True, False)]
            outside = [self._case([(with_rest(half, "blend").rest, "1")], "0") for half in halves]
            parts = [(outside[1 - i], self._sum_of_branches(half, below)) for i, half in enumerate(halves)]
        else:
            fraction = {child: self._fractions.get(child, 0.0) for child in branches}
            parts = [
                (self._case([(branches[child], "1"), (rest, number(fraction[child]))], "0"), each)
                for child, each in subtrees.items()
            ]
            values = {child: each for child in branches if isinstance(each := below[child], float)}
            if any(values.values()):
                otherwise = 0.0 if subtrees else values[max(values)]
                arms = [(branches[child], value) for child, value in values.items()]
                arms.append((rest, sum(fraction[child] * value for child, value in values.items())))
                differing = [(region, number(value)) for region, value in arms if value != otherwise]
                leaves = self._case(differing, number(otherwise))
        parts.sort(key=lambda part: -part[1].height)  # A parser needs less room for the first term.
        return _Sum(leaves, parts, 1 + (parts[0][1].height if parts else 0))

    def _case(self, arms: list[tuple[Region, str]], otherwise: str) -> str:
        whens = " ".join(f"WHEN {self._terms.test(region)} THEN {value}" for region, value in arms)
        return f"CASE {whens} ELSE {otherwise} END" if arms else otherwise

    def _write(self, top: _Sum, levels: int) -> str:
        """Write the top `levels` of a sum. If those are too many, the lower half repeats upper factors."""
        levels = min(levels, top.height)
        if levels <= _MOST_NESTED:
            terms = [f"{self._write(each, levels - 1)} * {by}" for by, each in top.below if levels > 1]
            return self._terms.sum([*terms, *filter(None, [top.leaves])])
        reached: list[tuple[list[str], _Sum]] = [([], top)]
        for _ in range(half := levels // 2):
            reached = [([*factors, by], each) for factors, above in reached for by, each in above.below]
        lower = (f"{self._write(each, levels - half)} * {self._terms.product(by)}" for by, each in reached)
        return self._terms.sum([*lower, self._write(top, half)])
