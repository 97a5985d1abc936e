"""From a user's column, of any type that stands in for the fitted one, to the codes of a flat tree."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

import polars as pl

from pltree.dataset.columns import labels
from pltree.dataset.feature import Feature, is_ordered
from pltree.dataset.ordinals import physical, to_ordinals
from pltree.dataset.unicode_forms import forms_of
from pltree.expressions import is_missing, look_up
from pltree.model.bounds import as_numbers, cut_points
from pltree.runtime.kernels import cast_unchecked, joined, or_else, repeated, scattered, stable_order
from pltree.runtime.keys import unsigned_dtype
from pltree.runtime.runs import Runs


@dataclass(frozen=True)
class Coding:
    """How the values of one feature become codes.

    Code 0 is a missing value. Counting from 1, code i is label i of `known`, or the values up to its bound i
    and above the bound before. The last code is an unseen label, or a value above all the bounds.
    """

    feature: Feature
    known: pl.Series  # The tests' bounds, as text and in rising order, or the labels that the tests list.
    _cuts: dict[str, pl.Series] = field(default_factory=dict, init=False)

    @property
    def n_codes(self) -> int:
        return len(self.known) + 2

    def cuts(self, found: pl.DataType) -> pl.Series:
        """The `cut_points` of the bounds for a column of type `found`, cached since a forest has millions."""
        if (name := repr(found)) not in self._cuts:
            self._cuts[name] = cut_points(self.known, self.feature.dtype, found).rechunk()
        return self._cuts[name]

    def codes(self, values: pl.Series, found: pl.DataType) -> pl.Series:
        """The codes of a column of type `found`. An ordered one may come as its physical values."""
        if not is_ordered(self.feature):
            return values.to_frame("x").select(self.expression(pl.col("x"), found)).to_series()
        cuts = self.cuts(found)
        n_below, values = cuts.null_count(), physical(values).cast(cuts.dtype)
        rank = cuts.slice(n_below).search_sorted(or_else(values, 0), "left")
        codes = cast_unchecked(rank, unsigned_dtype(self.n_codes)) + (n_below + 1)
        return codes.set(values.is_null(), 0) if values.has_nulls() else codes

    def expression(self, values: pl.Expr, found: pl.DataType) -> pl.Expr:
        """`codes` as a native expression."""
        dtype = unsigned_dtype(self.n_codes)
        if is_ordered(self.feature):
            # Neighbouring bounds can fall on one value of the type, and then have no value between them.
            cuts = self.cuts(found)
            edges = cuts.drop_nulls().unique().sort()
            codes = cuts.search_sorted(edges, "left").extend_constant(len(cuts), 1) + 1
            interval = as_numbers(values, found).bin_intervals(edges, labels=False, right_closed=True)
            return look_up(codes.cast(dtype), interval).fill_null(pl.lit(0, dtype))
        if not isinstance(found, pl.Enum | pl.Boolean):
            return self._by_label(values, found, dtype)
        # The type lists its values, so each is looked up once and not once for each row.
        every_value = pl.Series(
            found.categories if isinstance(found, pl.Enum) else [False, True], dtype=found
        )
        codes = pl.select(self._by_label(pl.lit(every_value), found, dtype)).to_series()
        return look_up(codes, values.to_physical()).fill_null(pl.lit(0, dtype))

    def of_labels(self, texts: pl.Series) -> pl.Series:
        """A lookup for a dataset's own codes: entry 0 is for a missing value, and the rest for `texts`."""
        place = texts.cast(self._enum, strict=False).to_physical().cast(unsigned_dtype(self.n_codes))
        return joined([repeated(0, 1, place.dtype), (place + 1).fill_null(self.n_codes - 1)])

    def _by_label(self, values: pl.Expr, found: pl.DataType, dtype: pl.DataType) -> pl.Expr:
        place = labels(values, found, self.feature.dtype).cast(self._enum, strict=False).to_physical()
        unlisted = (~is_missing(values, found)).cast(dtype) * pl.lit(self.n_codes - 1, dtype)
        return (place.cast(dtype, wrap_numerical=True) + pl.lit(1, dtype)).fill_null(unlisted)

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.known)


def code_bounds(feature: Feature, bounds: pl.Series) -> tuple[Coding, pl.Series]:
    """The coding of a feature that has these bounds, and the code of each.

    >>> coding, codes = code_bounds(Feature("x", pl.Int64(), False), pl.Series(["10.5", "2.5", "10.5"]))
    >>> coding.known.to_list(), codes.to_list()
    (['2.5', '10.5'], [2, 1, 2])
    """
    doubles = to_ordinals(bounds.cast(pl.Float64), pl.Int64())
    order = stable_order(doubles)
    distinct = Runs.of_equal(bounds[order])
    if distinct.count > Runs.of_equal(doubles[order]).count:  # Doubles cannot tell some of them apart.
        in_order = sorted(bounds.unique(), key=lambda bound: (Decimal(bound), bound))
        order = stable_order(bounds.cast(pl.Enum(in_order)).to_physical())
        distinct = Runs.of_equal(bounds[order])
    return Coding(feature, bounds[order[distinct.starts]]), scattered(len(order), order, distinct.ids + 1, 0)


def code_labels(feature: Feature, branches: pl.DataFrame) -> tuple[Coding, pl.DataFrame]:
    """The coding of a feature, and its rows of LISTED, from the `categories` of each `node` and `child`.

    A label's other Unicode form is listed beside it, so that nothing that reads a row need normalise it.
    """
    listed = branches.rename({"categories": "label"}).explode("label", empty_as_null=False, keep_nulls=False)
    if forms := forms_of(feature, listed["label"].unique().to_list()):
        copies = listed.join(pl.DataFrame({"form": list(forms), "label": list(forms.values())}), on="label")
        listed = pl.concat([listed, copies.with_columns(label="form").drop("form")])
    coding = Coding(feature, listed["label"].unique().sort())
    code = pl.col("label").cast(pl.Enum(coding.known)).to_physical().cast(pl.UInt32) + 1
    return coding, listed.select("node", code.alias("code"), "child")
