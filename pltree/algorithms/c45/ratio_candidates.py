"""C4.5's split search at one node as a single plan, from the same steps that a fit takes."""

import polars as pl

from pltree.algorithms.c45 import gain_ratio
from pltree.algorithms.c45.gain_ratio import SLACK, Scales
from pltree.algorithms.c45.thresholds import gap_for
from pltree.dataset.categories import check_classes
from pltree.dataset.reading import Reader
from pltree.dataset.roles import Roles
from pltree.engine.candidates import feature_name, usable_rows, value_cells
from pltree.engine.criteria import ENTROPY
from pltree.engine.scorers import choose_scorer
from pltree.engine.ticks import NODE_TICKS
from pltree.nodes.model import Feature
from pltree.sources.opening import reading

_y, _w, _x = pl.col("y"), pl.col("w"), pl.col("x")


def ratio_candidates(rows: pl.LazyFrame, roles: Roles, least_weight: float) -> pl.LazyFrame:
    Reader(roles, False)  # Checks the target's type.
    rows = usable_rows(rows, roles)
    nominal = [index for index, feature in enumerate(roles.features) if feature.nominal]
    with reading():
        whole = rows.select(
            _y.unique().sort().implode(),
            _w.sum(),
            *(pl.col(f"x{index}").drop_nulls().n_unique() for index in nominal),
        ).collect()
    classes, weight = whole["y"][0], whole["w"][0]
    check_classes(roles.target, classes)
    levels = [whole[f"x{i}"][0] if feature.nominal else None for i, feature in enumerate(roles.features)]

    scorer = choose_scorer(ENTROPY, len(classes), weighted=True, n_rows=0)
    scales = Scales(scorer, pl.lit(weight / NODE_TICKS), pl.lit(weight), least_weight, max(1, len(classes)))
    rows = rows.with_columns(
        label=pl.lit(classes).search_sorted(_y).cast(pl.UInt32),
        w=(_w / weight * NODE_TICKS).cast(pl.Int64) + 1,
    )
    plans = []
    for index, feature in enumerate(roles.features):
        cells = value_cells(rows, index, "w").filter(_x.is_not_null())
        if feature.nominal:
            plan = gain_ratio.level_candidates(cells, scales).with_columns(
                threshold=pl.lit(None, pl.Float64), is_valid=True
            )
        else:
            plan = _cuts(cells, feature, scales)
        branches = pl.lit(levels[index] or 2, pl.UInt32).alias("branches")
        plans.append(
            plan.select("node", "feature", "threshold", branches, "gain", "split_information", "is_valid")
        )
    is_eligible = gain_ratio.is_eligible(gain_ratio.many_valued(levels, weight), pl.col("is_valid"))
    return (
        pl.concat(plans)
        .with_columns(gain_ratio=gain_ratio.gain_ratio(scales.node_weight))
        .with_columns(feature_name(roles), is_eligible=is_eligible)
        .drop("node", "is_valid")
    )


def _cuts(cells: pl.LazyFrame, feature: Feature, scales: Scales) -> pl.LazyFrame:
    """Every admissible cut. Only a feature's best is valid, and only if it survives the correction."""
    value = (_x if feature.dtype.is_decimal() else _x.to_physical()).cast(pl.Float64)
    cells = cells.with_columns(position="code", threshold=value, gap=gap_for(value))
    are_apart = pl.col("threshold") + pl.col("gap") < pl.col("next_threshold")
    may_cut = are_apart if feature.dtype.is_float() else pl.lit(True)
    is_best = gain_ratio.is_near_best()
    return (
        gain_ratio.admissible_cuts(cells, scales, ["threshold"], may_cut)
        .with_columns(cuts=pl.len(), is_valid=is_best & (is_best.cum_sum() == 1))
        .pipe(gain_ratio.corrected, scales)
        .with_columns(pl.col("is_valid") & (pl.col("gain") >= SLACK))
    )
