"""A branch as text for people to read: the column `condition` of a node table."""

import math
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

import polars as pl

from pltree.dataset.feature import Feature, is_ordered_enum
from pltree.model.info import ModelInfo

LABELS_SHOWN = 8
_NODES_AT_ONCE = 30_000  # Writing conditions takes several times their own memory.


def conditions_of(tested: pl.Series, branches: pl.DataFrame, info: ModelInfo) -> pl.Series:
    """Each node's `condition`, from the feature that its parent `tested` and its BRANCH_COLUMNS.

    The text is that of `show_branch`. A deep tree has millions of plain cuts, so those are written many at
    a time by an expression.
    """
    named = branches.with_columns(pl.col("lower", "upper").cast(pl.String), name=tested)
    return pl.concat([_conditions(each, info) for each in named.iter_slices(_NODES_AT_ONCE)], rechunk=True)


def _conditions(branches: pl.DataFrame, info: ModelInfo) -> pl.Series:
    has_parent = branches["name"].is_not_null()
    if not has_parent.any():
        return pl.Series(dtype=pl.String).clear(branches.height)
    branches = _with_shown_bounds(branches.filter(has_parent), info)
    for feature in filter(is_ordered_enum, info.features):
        branches = _with_labels_as_bounds(branches, feature)
    name, lower, upper = pl.col("name"), pl.col("lower"), pl.col("upper")
    cut = pl.coalesce(name + " <= " + upper, name + " > " + lower)
    is_plain = pl.col("categories").is_null() & (lower.is_null() != upper.is_null())
    or_missing = pl.when("takes_missing").then(pl.lit(" or missing")).otherwise(pl.lit(""))
    texts = branches.select(pl.when(is_plain).then(cut + or_missing)).to_series()
    others = texts.is_null().arg_true()
    labels = pl.col("categories").cast(pl.List(pl.String))
    first = labels.list.head(LABELS_SHOWN + 1)
    shortened = branches.select(
        "name", lower, upper, first, "takes_missing", n_unlisted=labels.list.len() - first.list.len()
    )
    # The same few lists of labels recur all over a large tree, so each is written once.
    distinct = shortened[others].with_row_index("place").group_by(shortened.columns).agg("place")
    written = pl.Series([show_branch(*row) for row in distinct.drop("place").iter_rows()], dtype=pl.String)
    rest = distinct.select("place", text=written).explode("place").sort("place")["text"]
    return texts.scatter(others, rest)[(has_parent.cum_sum() - 1).set(~has_parent, None)]


def show_branch(
    name: str,
    lower: str | None,
    upper: str | None,
    categories: Sequence[str] | None,
    takes_missing: bool,
    n_unlisted: int = 0,
) -> str:
    """A branch as readable text. The bounds are as `show_bounds` gives them.

    A long list of categories may be cut short by `n_unlisted`, since only the first few are shown.
    """
    if categories is None:
        if lower is None and upper is None:
            return f"{name} is anything" if takes_missing else f"{name} is not missing"
        if lower is None:
            text = f"{name} <= {upper}"
        else:
            text = f"{name} > {lower}" if upper is None else f"{lower} < {name} <= {upper}"
    elif not categories:
        return f"{name} is missing"
    elif len(categories) == 1:
        text = f"{name} = {show_label(categories[0])}"
    else:
        n_hidden = len(categories) + n_unlisted - LABELS_SHOWN
        more = f", ... {n_hidden} more" if n_hidden > 1 else ""
        shown = categories[:LABELS_SHOWN] if more else categories
        text = f"{name} in {{{', '.join(map(show_label, shown))}{more}}}"
    return f"{text} or missing" if takes_missing else text


def show_bounds(texts: pl.Series, dtype: pl.DataType) -> list[str]:
    """Bounds in the column's own type, for people to read. Floats are rounded."""
    if dtype.is_float():
        return list(map(show_number, texts.cast(pl.Float64).to_list()))
    if not dtype.is_temporal():
        return texts.to_list()
    ticks = pl.Series([math.floor(Decimal(text)) for text in texts], dtype=pl.Int64).cast(dtype)
    if isinstance(dtype, pl.Duration):
        return ticks.dt.to_string("polars").to_list()
    if isinstance(dtype, pl.Datetime):
        return ticks.dt.to_string("%F %T%.f%:z" if dtype.time_zone else "%F %T%.f").to_list()
    return ticks.dt.to_string("%F" if dtype == pl.Date else "%T%.f").to_list()


def show_bound(text: str, dtype: pl.DataType) -> str:
    return show_bounds(pl.Series([text]), dtype)[0]


def show_number(number: float) -> str:
    """Six significant digits, but all of a large number's whole part and its cents."""
    return f"{number:.2f}".rstrip("0").rstrip(".") if 1e4 <= abs(number) < 1e16 else f"{number:.6g}"


def show_label(label: str) -> str:
    """A label as written, in quotes if it could be misread in a list or on a line."""
    plain = label and label == label.strip() and label.isprintable()
    plain = plain and label != "missing" and not label.endswith(" or missing")
    return label if plain and "," not in label and label[0] not in "'\"" else repr(label)


def _with_labels_as_bounds(branches: pl.DataFrame, feature: Feature) -> pl.DataFrame:
    """An ordered Enum's branches list all the labels on their side, but read best as `size <= small`."""
    assert isinstance(feature.dtype, pl.Enum)
    declared, listed = feature.dtype.categories, pl.col("categories")
    shown = pl.Series(list(map(show_label, declared.head(-1))), dtype=pl.String)
    is_own = (pl.col("name") == feature.name) & (listed.list.len() > 0)
    lower = listed.list.first().replace_strict(declared.tail(-1), shown, default=None)
    upper = listed.list.last().replace_strict(declared.head(-1), shown, default=None)
    return branches.with_columns(
        lower=pl.when(is_own).then(lower).otherwise("lower"),
        upper=pl.when(is_own).then(upper).otherwise("upper"),
        categories=pl.when(is_own).then(None).otherwise(listed),
    )


def _with_shown_bounds(branches: pl.DataFrame, info: ModelInfo) -> pl.DataFrame:
    """A branch begins where the one before it ends, so each bound is worked out once and serves both."""
    upper = _shown(branches["upper"], branches["name"], info)
    follows = (branches["lower"] == branches["upper"].shift()) & (
        branches["name"] == branches["name"].shift()
    )
    follows = follows.fill_null(False)
    lower = _shown(branches["lower"].set(follows, None), branches["name"], info)
    return branches.with_columns(upper=upper, lower=upper.shift().zip_with(follows, lower))


def _shown(bounds: pl.Series, names: pl.Series, info: ModelInfo) -> pl.Series:
    """`show_bounds`, for bounds of any features."""
    shown, names_by_dtype = bounds.clone(), defaultdict(list)
    for feature in info.features if bounds.count() else ():
        if feature.dtype.is_float() or feature.dtype.is_temporal():
            names_by_dtype[feature.dtype].append(feature.name)
    for dtype, own in names_by_dtype.items():
        at = (names.is_in(own) & bounds.is_not_null()).arg_true()
        if len(at):
            if info.is_imported and dtype.is_float():
                shown.scatter(at, pl.Series([_show_imported(float(bound)) for bound in bounds[at]]))
            else:
                shown.scatter(at, pl.Series(show_bounds(bounds[at], dtype)))
    return shown


def _show_imported(bound: float) -> str:
    """XGBoost's `x < 3` is `x <= 2.99999988` here, which the usual six digits would show as `x <= 3`."""
    return f"{bound:.9g}" if abs(bound) < 1e7 else show_number(bound)


def counted(n: int, one: str, many: str) -> str:
    """A number with its noun in the singular or the plural, such as "1,200 leaves"."""
    return f"{n:,} {one if n == 1 else many}"
