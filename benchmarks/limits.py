"""Every learner and `pltree.fit` on hard tables under a memory limit: `python -m benchmarks.limits`.

Each fit has a process of its own. It must keep to its limit, or be refused without having passed it. The exit
status is 1 if any fit does neither.
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pltree
from benchmarks.measure import Result, in_new_process, timed
from benchmarks.tables import (
    ROOT,
    Files,
    Generated,
    Settings,
    gappy,
    long_categories,
    long_classes,
    many_categories,
    many_classes,
    nominal,
    standard,
    wide,
)

M = 1_000_000


@dataclass(frozen=True)
class Hard:
    table: Generated
    limit_mb: int
    depth: int = 6


TABLES = {
    "100-classes": Hard(Generated(many_classes, 300_000, arguments=(100,)), 400),
    "1000-classes": Hard(Generated(many_classes, 300_000, arguments=(1_000,)), 400),
    "800-classes": Hard(Generated(many_classes, 400_000, arguments=(800, 15)), 500, 8),
    "categories": Hard(Generated(many_categories, M, arguments=(100_000,)), 400),
    "long-classes": Hard(Generated(long_classes, 300_000, arguments=(1_000,)), 400),
    "long-categories": Hard(Generated(long_categories, M, arguments=(30_000,)), 400),
    "columns": Hard(Generated(wide, 30_000, arguments=(1_000,)), 600, 3),
    "nulls": Hard(Generated(gappy, 300_000, arguments=(12,)), 400),
    "1m-with-nulls": Hard(Generated(gappy, M, arguments=(12,)), 400),
    "labels": Hard(Generated(nominal, 3 * M), 400),
    "1m-rows": Hard(Generated(standard, M), 400),
    "2m-rows": Hard(Generated(standard, 2 * M), 400),
    "2m-with-nulls": Hard(Generated(gappy, 2 * M, arguments=(12,)), 700, 4),
    "2m-in-100-classes": Hard(Generated(many_classes, 2 * M, arguments=(100,)), 700, 4),
}
_FEW_TREES = {"n_estimators": 2}
_QUANTILE = pltree.GradientBoostingRegressor(loss="quantile", **_FEW_TREES)
_SHALLOW = pltree.CART(max_depth=6)
_PIPELINES: dict[str, Callable[..., object]] = {
    "fit": partial(pltree.fit, task="classification"),  # It is meant to be called without a `max_depth`.
    "fit_regression": partial(pltree.fit, task="regression"),
    "fit_validated": lambda data, target, **options: pltree.fit(
        data, target, task="classification", validation=data, **options
    ),
    "fit_by_time": lambda data, target, features, **options: pltree.fit(
        data, target, task="classification", features=features[:-1], time=features[-1], **options
    ),
    "fit_pruned": partial(pltree.fit_pruned, pltree.CART(max_depth=8)),
    "cross_predict": lambda *data, **options: pltree.cross_predict(_SHALLOW, *data, **options).sink_parquet(
        options["temp_dir"] / "scored.parquet"
    ),
    # polars would hold a whole row group of `proba` to write it, which is large with many classes.
    "cross_predict_classes": lambda *data, **options: (
        pltree.cross_predict(_SHALLOW, *data, **options)
        .drop("proba")
        .sink_parquet(options["temp_dir"] / "scored.parquet")
    ),
    "fully_grown": pltree.CART().fit,
    "large_regression": pltree.CARTRegressor(min_samples_leaf=5).fit,
    "by": partial(pltree.CART(max_depth=4).fit, by="i5"),
    "fit_bins": pltree.fit_bins,
    "validated_regression": lambda data, target, **options: _QUANTILE.fit(
        data, target, validation=data, **options
    ),
}
LEARNERS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("CART", "CARTRegressor", "C45", "C50", "CHAID")},
    **dict.fromkeys(("RandomForest", "RandomForestRegressor", "GradientBoostingRegressor"), _FEW_TREES),
    "GradientBoosting": {"n_estimators": 1},  # It grows a tree for each class.
    **{name: {} for name in ("ID3", "CLS", "ID4", "ID5R")},
    **{name: {} for name in _PIPELINES},
}
_FOR_LABELS_ONLY = ("ID3", "CLS", "ID4", "ID5R")
_FOR_THE_STANDARD_TABLE = ("by", "cross_predict", "fit_bins", "validated_regression")


def fit(files: Files, name: str, hard: Hard) -> Result:
    options = {"features": files.features, "temp_dir": files.work_dir, "memory_limit": hard.limit_mb * M}
    warnings.simplefilter("ignore", pltree.PltreeWarning)  # Hard tables look like mistakes.
    with timed() as result:
        try:
            if name in _PIPELINES:
                _PIPELINES[name](files.train, files.target, progress=False, **options)
            else:
                learner = getattr(pltree, name)(max_depth=hard.depth, **LEARNERS[name])
                learner.fit(files.train, files.target, progress=False, **options)
        except pltree.LimitError:
            result.note = "refused"
    return result


def _suits(name: str, table: str) -> bool:
    """A regression has no classes, and ID3 and its relatives take only labels."""
    if name in _FOR_THE_STANDARD_TABLE:
        return table == "1m-rows"
    if name == "fit_by_time":  # The last feature stands for the time, so it must be a number in every row.
        return "classes" in table
    if name in _FOR_LABELS_ONLY:
        return table == "labels"
    return "egress" not in name or "classes" not in table


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.limits", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--work-dir", type=Path, default=Path(tempfile.gettempdir(), "pltree-benchmarks"))
    arguments = parser.parse_args()
    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    settings, n_over = Settings(arguments.work_dir, ROOT / "data", 1.0), 0
    print("| Table | Limit, MB | Learner | Peak, MB | Seconds | |\n|---|--:|---|--:|--:|---|")
    for title in arguments.tables:
        hard = TABLES[title]
        files = in_new_process(hard.table.files, settings)
        for name in (name for name in arguments.learners if _suits(name, title)):
            result = in_new_process(
                fit, replace(files, target="score") if "egress" in name else files, name, hard
            )
            n_over += (is_over := result.peak_bytes > hard.limit_mb * M)
            figures = f"{result.peak_bytes / M:,.0f} | {result.seconds:.3g}"
            print(
                f"| {title} | {hard.limit_mb} | {name} | {figures} | {'OVER ' * is_over}{result.note} |",
                flush=True,
            )
    return int(n_over > 0)


if __name__ == "__main__":
    sys.exit(main())
