"""A rule's conditions, and the passes over the rows that find what each rule covers.

In a pass, each condition becomes a mask with one bit for each row of a shard. A rule's cover is the `&` of
its masks, which takes a few microseconds for 100,000 rows.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from pltree.dataset.dataset import Shard
from pltree.dataset.encoding import code_name
from pltree.learners.c45.routes import Recoding
from pltree.model.likeliest import Costs
from pltree.runtime.kernels import (
    Columns,
    joined,
    keep_rows,
    positions,
    repeated,
    scattered,
    stable_order,
    true_positions,
)
from pltree.runtime.runs import Runs
from pltree.runtime.store import Store

_BYTES_OF_MASKS = 16_000_000  # Each thread may keep so many bytes of masks.
_BYTES_OF_A_MASK = 300  # A mask takes so many bytes besides its bits.


class Condition(NamedTuple):
    feature: int
    codes: tuple[int, ...]  # The categories that meet it. A cut has none, and uses the next three fields.
    value: int = 0  # The threshold, as an ordinal.
    cut: int = 0  # The last code up to the threshold, as `Recoding` has it.
    is_above: bool = False


class Rule(NamedTuple):
    conditions: tuple[Condition, ...]
    label: int


@dataclass(frozen=True)
class RuleRows:
    """A shard's rows of any weight: `y`, the weight `w` unless all weigh 1, and the tested codes."""

    store: Store
    height: int

    @classmethod
    def of(
        cls, recoding: Recoding, features: Sequence[int], class_factors: pl.Series | None, shard: Shard
    ) -> "RuleRows":
        codes, weight, y = recoding.apply(shard), shard.weights(), shard.targets()
        own = {"y": y}
        if "w" in shard.store or class_factors is not None:
            own["w"] = weight if class_factors is None else weight * class_factors[y]
        store = Store.of(keep_rows(own, weight > 0), codes.scratch)
        for name in map(code_name, features):
            store = store.with_columns(keep_rows({name: codes[name]}, weight > 0))
        return cls(store, int((weight > 0).sum()))

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        return self.store.__sizeof__()


class Masks:
    """The masks of conditions over some rows. The latest are cached, since nearby rules share conditions."""

    def __init__(self, columns: Columns, height: int) -> None:
        most = max(1, _BYTES_OF_MASKS // (height // 8 + _BYTES_OF_A_MASK))
        self.of: Callable[[Condition], pl.Series] = lru_cache(most)(partial(_mask, columns))

    def cover(self, rule: Rule) -> pl.Series:
        return reduce(operator.and_, map(self.of, rule.conditions))


def _mask(columns: Columns, condition: Condition) -> pl.Series:
    code = columns[code_name(condition.feature)]
    if len(condition.codes) == 1:
        return code == condition.codes[0]
    if condition.codes:
        last = max(condition.codes) + 1
        is_listed = scattered(last + 1, pl.Series(condition.codes), repeated(1, 1, pl.UInt8), 0)
        return is_listed[code.set(code > last, last)] > 0
    return code > condition.cut if condition.is_above else (code <= condition.cut) & (code > 0)


def count_without_each(rules: Sequence[Rule], costs: Costs | None, rows: RuleRows) -> pl.DataFrame:
    """For each rule, the `cover` and `errors` without each of its conditions in turn, and then with them all.

    `costs` says how many times its weight each mistake counts.
    """
    columns = rows.store.read()
    masks, y, weight = Masks(columns, rows.height), columns["y"], columns.get("w")
    every, sums = repeated(True, rows.height, pl.Boolean), list[tuple[float, float]]()

    @lru_cache(4)
    def errors_of(label: int) -> pl.Series:
        if costs is None:
            return y != label if weight is None else weight.set(y == label, 0.0)
        return pl.Series(costs[label])[y] * (1.0 if weight is None else weight)

    for rule in rules:
        own, errors = list(map(masks.of, rule.conditions)), errors_of(rule.label)
        before = list(accumulate(own, operator.and_, initial=every))
        after = list(accumulate(own[:0:-1], operator.and_, initial=every))
        for cover in (*map(operator.and_, before, after[::-1]), before[-1]):
            wrong = errors & cover if errors.dtype == pl.Boolean else errors.filter(cover)
            sums.append(
                (float((cover if weight is None else weight.filter(cover)).sum()), float(wrong.sum()))
            )
    return pl.DataFrame(sums, {"cover": pl.Float64, "errors": pl.Float64}, orient="row")


def codes_covered(rules: Sequence[Rule], rows: RuleRows) -> list[set[int]]:
    """For each condition of each rule, which of its categories occur among the rows that the rule covers."""
    columns = rows.store.read()
    masks = Masks(columns, rows.height)
    return [
        set(columns[code_name(each.feature)].filter(cover).unique())
        if len(each.codes) > 1
        else set(each.codes)
        for rule, cover in zip(rules, map(masks.cover, rules), strict=True)
        for each in rule.conditions
    ]


def in_slices(columns: Columns, step: int) -> Iterator[tuple[Columns, Masks]]:
    for some in pl.DataFrame(columns).iter_slices(max(1, step)):
        yield some.to_dict(), Masks(some.to_dict(), some.height)


def profiles(
    rules: Sequence[Rule], step: int, add_up: Callable[[list[pl.DataFrame]], pl.DataFrame], rows: RuleRows
) -> pl.DataFrame:
    """The number `n` and `weight` of the rows of each class `y` that each list of `rules` covers."""
    schema = pl.Schema(
        {"rules": pl.List(pl.UInt32), "y": pl.UInt32(), "n": pl.Int64(), "weight": pl.Float64()}
    )
    found = pl.DataFrame(schema=schema)
    for some, masks in in_slices(rows.store.read(), step):
        height = len(some["y"])
        covers = [true_positions(masks.cover(rule)) for rule in rules]
        by_rule = Runs.of_sizes(pl.Series(map(len, covers), dtype=pl.UInt32))
        order = stable_order(row := joined([positions(0), *covers]))
        by_row = Runs.of_ids(row[order], height)
        listed = {
            "rules": by_row.lists(by_rule.ids[order]),
            "y": some["y"],
            "n": 1,
            "weight": some.get("w", 1.0),
        }
        found = add_up([found, pl.DataFrame(listed).cast(schema)])
    return found
