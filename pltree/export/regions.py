"""The set of values that takes each branch, with missing and unseen values accounted for.

Rules, SQL and the dict are all written from these sets, so they agree on where any value goes.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

import polars as pl

from pltree.dataset.feature import Feature
from pltree.model.conditions import show_bound, show_branch
from pltree.model.info import Unmatched
from pltree.model.nodes import NodeTable

_PLAIN_WORD = re.compile(r"(?!(and|or|not|in|is|missing)$)[\w.:/+&-]+")


@dataclass(frozen=True)
class Region:
    """Values of one feature: in `lower < x <= upper`, in `only` if given, and not in `barred`."""

    feature: Feature
    lower: str | None = None
    upper: str | None = None
    only: frozenset[str] | None = None
    barred: frozenset[str] = frozenset()
    missing: bool = True  # Whether the region also holds missing values.

    def __and__(self, other: "Region") -> "Region":
        barred = self.barred | other.barred
        lists = [only for only in (self.only, other.only) if only is not None]
        only = frozenset.intersection(*lists) - barred if lists else None
        return Region(
            self.feature,
            lower=max(filter(None, (self.lower, other.lower)), key=Decimal, default=None),
            upper=min(filter(None, (self.upper, other.upper)), key=Decimal, default=None),
            only=only,
            barred=barred if only is None else frozenset(),
            missing=self.missing and other.missing,
        )

    @property
    def is_empty(self) -> bool:
        return self.only == frozenset() and not self.missing

    @property
    def name(self) -> str:
        return _word(self.feature.name)

    @cached_property
    def text(self) -> str:
        """The region as an exact test. The `condition` column, by contrast, rounds and abridges."""
        if self.only == frozenset():
            return f"{self.name} is missing" if self.missing else "false"
        if self.only is not None:
            test = _listing(self.name, self.only, "=", "in")
        elif self.barred:
            test = _listing(self.name, self.barred, "!=", "not in")
        else:
            lower, upper = (bound and self._shown(bound) for bound in (self.lower, self.upper))
            return show_branch(self.name, lower, upper, None, self.missing)
        return f"{test} or missing" if self.missing else test

    def _shown(self, bound: str) -> str:
        dtype = self.feature.dtype
        return show_bound(bound, dtype) if dtype.is_temporal() else bound.removesuffix(".0")


@dataclass(frozen=True)
class SplitRegions:
    """A split. Its branches, by child id, and the `rest` hold every value exactly once."""

    branches: dict[int, Region]
    rest: Region


Path = dict[str, Region]  # What is known of each feature tested so far, in order of first test.


def split_regions(model: NodeTable, among: Collection[int] | None = None) -> dict[int, SplitRegions]:
    """The split of every inner node, or of those `among` the given ids, in order of id."""
    features = {feature.name: feature for feature in model.info.features}
    children = model.nodes.with_columns(pl.col("feature").gather(pl.col("parent_id")))[1:]
    if among is not None:
        children = children.filter(pl.col("parent_id").is_in(list(among)))
    listed: dict[int, dict[int, Region]] = defaultdict(dict)
    columns = ("node_id", "parent_id", "feature", "lower", "upper", "categories", "takes_missing")
    for node, parent, name, lower, upper, labels, missing in children.select(columns).iter_rows():
        only = None if labels is None else frozenset(labels)
        listed[parent][node] = Region(features[name], lower, upper, only, missing=missing)
    return {parent: with_rest(branches, model.info.unmatched) for parent, branches in listed.items()}


def narrow(path: Path, region: Region) -> Region:
    """The part of a region that rows on this path can be in."""
    known = path.get(region.feature.name)
    return region if known is None else known & region


def paths(splits: dict[int, SplitRegions]) -> Iterator[tuple[int, Path]]:
    """Every node with the path that leads to it, in order of id."""
    yield 0, {}
    waiting: dict[int, Path] = {0: {}}
    for node, split in splits.items():
        path = waiting.pop(node)
        for child, region in split.branches.items():
            below = path | {region.feature.name: narrow(path, region)}
            if child in splits:
                waiting[child] = below
            yield child, below


def with_rest(branches: dict[int, Region], unmatched: Unmatched) -> SplitRegions:
    """The split that has these branches. Its `rest` is the values that none of them takes."""
    regions = list(branches.values())
    feature, missing = regions[0].feature, not any(region.missing for region in regions)
    nothing = Region(feature, only=frozenset(), missing=False)
    if any(region.only is None for region in regions):  # Intervals cover the line.
        return SplitRegions(branches, replace(nothing, missing=missing))

    def all_but(others: list[Region], missing: bool) -> Region:
        labels = frozenset(label for region in others for label in region.only or ())
        if feature.dtype == pl.Boolean:
            return Region(feature, only=frozenset({"false", "true"}) - labels, missing=missing)
        return Region(feature, barred=labels, missing=missing)

    if unmatched != "follow_missing":
        return SplitRegions(branches, all_but(regions, missing))
    unseen = all_but([region for region in regions if not region.missing], missing=True)
    return SplitRegions(
        {child: unseen if region.missing else region for child, region in branches.items()}, nothing
    )


def _listing(name: str, labels: frozenset[str], one: str, many: str) -> str:
    words = ", ".join(map(_word, sorted(labels)))
    return f"{name} {one} {words}" if len(labels) == 1 else f"{name} {many} {{{words}}}"


def _word(text: str) -> str:
    """A name or label, in quotes unless it cannot be mistaken for a part of the rule."""
    return text if _PLAIN_WORD.fullmatch(text) else repr(text)
