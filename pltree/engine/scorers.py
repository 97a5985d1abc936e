"""The cost of a side of a cut, and its bound inside a bin, for few classes, many classes and a number.

docs/architecture.md shows why the bounds are safe.
"""

from dataclasses import dataclass
from itertools import product

import polars as pl

from pltree.engine.criteria import Criterion
from pltree.engine.sweep import Scorer, left, right, within

_ALWAYS_FEW = 5
_FEW_IF_BOUNDED = 32
_LARGEST_TO_SQUARE = 2**31


def choose_scorer(
    criterion: Criterion | None, n_classes: int, *, weighted: bool, n_rows: int, bounded: bool = False
) -> Scorer:
    """`bounded` says that the closer bound of `FewClasses` would save more than its columns cost."""
    if criterion is None:
        return SquaredError("w")
    weight = "w" if weighted else "n"
    if n_classes <= (_FEW_IF_BOUNDED if bounded else _ALWAYS_FEW):
        return FewClasses(weight, criterion, n_classes)
    return ManyClasses(
        weight, criterion, pl.Int128() if weighted or n_rows > _LARGEST_TO_SQUARE else pl.Int64()
    )


def _real(column: pl.Expr) -> pl.Expr:
    return column.cast(pl.Float64)


@dataclass(frozen=True)
class FewClasses(Scorer):
    """A running sum for each class but the first, which has what the others leave."""

    criterion: Criterion
    n_classes: int

    def sums(self, cells: pl.LazyFrame) -> tuple[pl.LazyFrame, dict[str, pl.Expr]]:
        weight, label = pl.col(self.weight), pl.col("label")
        return cells, {f"class{k}": weight * (label == k) for k in range(1, self.n_classes)}

    def cost(self, side: str) -> pl.Expr:
        total = _real(pl.col(f"{side}_{self.weight}"))
        return _add([self.criterion.term(_real(own), total) for own in self._classes(side)])

    def least_cost(self) -> pl.Expr:
        """A class's term is concave, so least at a corner: none or all of its rows, and of the others."""
        in_bin = within(self.weight)
        terms = []
        for own_left, own_right, own in zip(*map(self._classes, ("left", "right", "within")), strict=True):
            corners = [
                self._term(own_left - moved, left(self.weight) - moved - others)
                + self._term(own_right + moved, right(self.weight) + moved + others)
                for moved, others in product((pl.lit(0), own), (pl.lit(0), in_bin - own))
            ]
            terms.append(pl.min_horizontal(corners))
        return _add(terms)

    def _term(self, own: pl.Expr, total: pl.Expr) -> pl.Expr:
        return self.criterion.term(_real(own), _real(total).clip(1.0))

    def _classes(self, side: str) -> list[pl.Expr]:
        others = [pl.col(f"{side}_class{k}") for k in range(1, self.n_classes)]
        total = pl.col(f"{side}_{self.weight}")
        return [total - _add(others) if others else total, *others]


def _add(terms: list[pl.Expr]) -> pl.Expr:
    return sum(terms[1:], terms[0])


@dataclass(frozen=True)
class ManyClasses(Scorer):
    """A cell changes only its own class's part of the cost, so the cost is a running sum of changes."""

    criterion: Criterion
    dtype: pl.DataType

    def sums(self, cells: pl.LazyFrame) -> tuple[pl.LazyFrame, dict[str, pl.Expr]]:
        weight, so_far, to_come = pl.col(self.weight), pl.col("so_far"), pl.col("to_come")
        lane_and_class = pl.col("lane").cast(pl.UInt64) * 2**16 + pl.col("label")
        cells = cells.with_columns(
            so_far=weight.cum_sum().over(lane_and_class), class_total=weight.sum().over(lane_and_class)
        ).with_columns(to_come=pl.col("class_total") - so_far)
        total = weight.cum_sum().filter(pl.col("ends_lane"))
        cells = cells.with_columns(lane_total=(total - total.shift(fill_value=0)).gather(pl.col("lane")))

        def part(own: pl.Expr) -> pl.Expr:
            return self.criterion.part(own.cast(self.dtype), pl.col("lane_total"))

        return cells, {
            "parts_left": part(so_far) - part(so_far - weight),
            "parts_right": part(to_come + weight) - part(to_come),
        }

    def cost(self, side: str) -> pl.Expr:
        total = pl.col(f"{side}_{self.weight}").cast(self.dtype)
        return self.criterion.from_parts(pl.col(f"{side}_parts_{side}"), total, pl.col("lane_total"))


@dataclass(frozen=True)
class SquaredError(Scorer):
    def sums(self, cells: pl.LazyFrame) -> tuple[pl.LazyFrame, dict[str, pl.Expr]]:
        return cells, {"s": pl.col("s"), "q": pl.col("q")}

    def cost(self, side: str) -> pl.Expr:
        weight, total, squares = (_real(pl.col(f"{side}_{name}")) for name in "wsq")
        return squares - total * total / weight

    def least_cost(self) -> pl.Expr:
        """Inside a bin the running sum strays from its chord by at most `reach`, and the gain is convex."""
        weight = _real(left("w") + right("w"))
        mean = _real(left("s") + right("s")) / weight
        rounding = _real(within("n")) + 1e-13 * _real(within("q"))
        reach = (_real(within("w")) * (self.cost("within").clip(0.0) + rounding)).sqrt() / 2

        def most_gain(weight_left: pl.Expr, sum_left: pl.Expr, weight_right: pl.Expr) -> pl.Expr:
            excess = (_real(sum_left) - _real(weight_left) * mean).abs() + reach
            return excess * excess * weight / (_real(weight_left) * _real(weight_right))

        at_start = most_gain(left("w") - within("w"), left("s") - within("s"), right("w") + within("w"))
        at_end = most_gain(left("w"), left("s"), right("w"))
        has_both_sides = (left("n") > within("n")) & (right("n") > 0)
        return pl.when(has_both_sides).then(pl.col("cost") - pl.max_horizontal(at_start, at_end))
