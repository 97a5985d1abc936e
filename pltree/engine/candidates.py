"""One node's whole split search as a single plan: the plain definition, with no bins or bounds."""

from collections.abc import Callable

import polars as pl
import polars.selectors as cs

from pltree.dataset.categories import check_classes
from pltree.dataset.encode import EncodingOptions
from pltree.dataset.reading import Reader
from pltree.dataset.roles import Roles
from pltree.engine import lanes
from pltree.engine.criteria import Criterion
from pltree.engine.multiway import score_features
from pltree.engine.scorers import choose_scorer
from pltree.engine.sweep import Scorer, left, right, sweep
from pltree.engine.ticks import NODE_TICKS
from pltree.engine.two_way import is_admissible
from pltree.nodes.columns import labels
from pltree.nodes.model import Feature, label_dtype
from pltree.sources.opening import reading

_y, _w, _x, _code = pl.col("y"), pl.col("w"), pl.col("x"), pl.col("code")


def usable_rows(rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
    """`y`, `w` and `x0`, `x1`, ..., with null for NaN, for the rows that have a target and some weight."""

    def column(name: str, dtype: pl.DataType) -> pl.Expr:
        values = cs.by_name(name).as_expr()
        return values.fill_nan(None) if dtype.is_float() else values

    features = [
        (labels(column(f.name, f.dtype), f.dtype, f.dtype) if f.nominal else column(f.name, f.dtype)).alias(
            f"x{index}"
        )
        for index, f in enumerate(roles.features)
    ]
    target = column(roles.target, roles.target_dtype).cast(label_dtype(roles.target_dtype))
    weight = pl.lit(1.0) if roles.weight is None else cs.by_name(roles.weight).cast(pl.Float64)
    return rows.select(*features, y=target, w=weight).filter(_y.is_not_null(), _w > 0)


def value_cells(rows: pl.LazyFrame, index: int, *sums: str) -> pl.LazyFrame:
    """The cells of one feature of rows that have a `label`, each with its value `x`."""
    return (
        rows.group_by("label", x=f"x{index}")
        .agg(pl.len().cast(pl.Int64).alias("n"), *map(pl.sum, sums))
        .sort("x", "label")
        .with_columns(
            node=pl.lit(0, pl.UInt32),
            feature=pl.lit(index, pl.UInt32),
            code=_x.rank("dense").fill_null(0).cast(pl.UInt32),
        )
    )


def feature_name(roles: Roles) -> pl.Expr:
    return (
        pl.lit(pl.Series([feature.name for feature in roles.features]))
        .gather(pl.col("feature"))
        .alias("feature")
    )


def multiway_candidates(rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
    rows = usable_rows(rows, roles).rename({"y": "label"})
    cells = pl.concat(value_cells(rows, index, "w") for index in range(len(roles.features)))
    scores = score_features(cells, _w).filter(pl.col("branches") > 1).sort("feature")
    return scores.select(feature_name(roles), "branches", "gain", "split_information", "gain_ratio")


def two_way_candidates(
    rows: pl.LazyFrame,
    roles: Roles,
    options: EncodingOptions,
    criterion: Criterion | None,
    leaf_rows: Callable[[int], int],
) -> pl.LazyFrame:
    Reader(roles, options.regression)  # Checks the target's type.
    rows = usable_rows(rows, roles)
    with reading():
        sizes = rows.group_by(y=pl.lit(0) if options.regression else _y).len().sort("y").collect()
    n_rows, n_classes = int(sizes["len"].cast(pl.Int64).sum()), sizes.height
    if options.regression:
        rows = rows.with_columns(_y.cast(pl.Float64), label=pl.lit(0, pl.UInt32))
    else:
        check_classes(roles.target, sizes["y"])
        rows = rows.with_columns(
            label=_y.replace_strict(sizes["y"], range(n_classes), return_dtype=pl.UInt32)
        )
    if options.class_weights is not None:
        factors = pl.Series(options.class_weights(sizes["y"], sizes["len"].to_list()))
        rows = rows.with_columns(_w * pl.lit(factors).gather(pl.col("label"))).filter(_w > 0)

    scorer = choose_scorer(criterion, n_classes, weighted=True, n_rows=n_rows)
    rows = _in_ticks(rows, regression=options.regression)
    sums = "wsq" if options.regression else "w"
    plans = []
    for index, feature in enumerate(roles.features):
        cells = value_cells(rows, index, *sums)
        cuts = (
            _subsets(cells, scorer, n_classes, options) if feature.nominal else _cuts(cells, scorer, feature)
        )
        plans.append(
            cuts.filter(is_admissible(leaf_rows(n_rows), ordered=not feature.nominal)).select(
                feature_name(roles),
                "threshold",
                "categories",
                "missing_left",
                "gain",
                impurity=pl.col("cost") / NODE_TICKS,
                left_rows=left("n"),
                right_rows=right("n"),
            )
        )
    candidates = pl.concat(plans)
    if options.regression:
        candidates = candidates.drop("impurity").join(
            rows.select(impurity=pl.first("variance")), how="cross", maintain_order="left"
        )
    return candidates.with_columns(gain=pl.col("gain").clip(0.0) * pl.col("impurity")).drop("impurity")


def _in_ticks(rows: pl.LazyFrame, *, regression: bool) -> pl.LazyFrame:
    rows = rows.with_columns(_w / _w.sum())
    ticks = {"w": (_w * NODE_TICKS).cast(pl.Int64) + 1}
    if regression:
        rows = rows.with_columns(_y - (_y * _w).sum().clip(_y.min(), _y.max()))
        rows = rows.with_columns(variance=(_y * _y * _w).sum())
        deviation = (_y / pl.col("variance").sqrt()).fill_nan(0.0)
        ticks |= {
            name: (_w * deviation**power * NODE_TICKS).cast(pl.Int64) for name, power in (("s", 1), ("q", 2))
        }
    return rows.with_columns(**ticks)


def _cuts(cells: pl.LazyFrame, scorer: Scorer, feature: Feature) -> pl.LazyFrame:
    value = (_x if feature.dtype.is_decimal() else _x.to_physical()).cast(pl.Float64)
    middle = (value + value.shift(-1)) / 2
    variant = pl.col("variant")
    return (
        sweep(lanes.ordered_lanes(cells, _code, any_missing=True), scorer)
        .with_columns(
            threshold=pl.when(_code.shift(-1) == 0)
            .then(float("inf"))
            .when(middle.is_finite() & (middle < value.shift(-1)))
            .then(middle)
            .otherwise(value),
            categories=pl.lit(None, pl.List(pl.String)),
            missing_left=pl.when(variant != lanes.NONE_MISSING).then(variant == lanes.MISSING_LEFT),
        )
        .sort("code", "variant")
    )


def _subsets(cells: pl.LazyFrame, scorer: Scorer, n_classes: int, options: EncodingOptions) -> pl.LazyFrame:
    if n_classes <= 2:
        arranged = lanes.nominal_lanes(cells, "w", regression=options.regression)
    else:
        arranged = lanes.variant_lanes(cells, lanes.nominal_variants(cells), "w")
    listed = arranged.with_columns(
        order=_x.unique(maintain_order=True).over("lane", mapping_strategy="join"),
        taken=pl.col("level").rle_id().over("lane") + 1,
    )
    on_left = pl.col("order").list.head(pl.col("taken"))
    has_missing = pl.col("order").list.contains(None)
    return (
        sweep(listed, scorer)
        .with_columns(
            threshold=pl.lit(None, pl.Float64),
            categories=on_left.list.drop_nulls().list.sort(),
            missing_left=pl.when(has_missing).then(on_left.list.contains(None)),
        )
        .sort("variant", left("n"))
    )
