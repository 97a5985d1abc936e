"""What is compared with what. Fits are exact and of depth 8 unless a title says otherwise."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks import ours, peers, sources
from benchmarks.measure import Result
from benchmarks.tables import (
    Generated,
    Loan,
    Public,
    business,
    gappy,
    many_categories,
    many_classes,
    messy,
    narrow,
    nominal,
    one_gappy,
    standard,
    wide,
)

Table = Generated | Public | Loan | sources.Saved
M = 1_000_000


@dataclass(frozen=True)
class Run:
    """`work(files, **options)` on a table. An option that is itself a table arrives as its files."""

    contender: str
    work: Callable[..., Result]
    table: Table
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def is_peer(self) -> bool:
        return self.work.__module__ == peers.__name__


Case = dict[str, list[Run]]  # Comparisons by title. Times are given as ratios to the first run of each.


def exact(table: Table, depth: int | None = 8) -> Run:
    return Run("pltree", ours.fit, table, {"max_depth": depth})


def binned(table: Table) -> Run:
    return Run("pltree, max_bins=255", ours.fit, table, {"max_depth": 8, "max_bins": 255})


def capped(table: Table, depth: int = 8, limit: str = "1GB") -> Run:
    return Run(f"pltree, memory_limit={limit}", ours.fit, table, {"max_depth": depth, "memory_limit": limit})


def scikit_learn(table: Table, depth: int | None = 8) -> Run:
    return Run("scikit-learn", peers.scikit_learn, table, {"max_depth": depth})


def lightgbm(table: Table) -> Run:
    return Run("LightGBM", peers.lightgbm, table, {"max_depth": 8})


def versus(table: Table, depth: int | None = 8) -> list[Run]:
    return [exact(table, depth), scikit_learn(table, depth)]


def two_classes(table: Table) -> Case:
    return {"two classes": [*versus(table), lightgbm(table)], "binned": [binned(table), lightgbm(table)]}


def other_targets(make: Callable[..., Any], rows: int) -> Case:
    return {
        "five classes": versus(Generated(make, rows, "grade")),
        "regression": versus(Generated(make, rows, "score")),
    }


def predicting(depth: int | None) -> list[Run]:
    options = {"trained_on": Generated(standard, M), "max_depth": depth}
    return [
        Run("pltree", ours.predict, rows(5 * M), options),
        Run("pltree, transform", ours.transform, rows(5 * M), options),
        Run("scikit-learn", peers.scikit_learn_predict, rows(5 * M), options),
    ]


def updating(depth: int | None) -> list[Run]:
    table = Generated(nominal, M)
    return [
        Run("ID3 refit", ours.update, table, {"refit": True, "max_depth": depth}),
        Run("ID5R, 1% more rows", ours.update, table, {"refit": False, "max_depth": depth}),
    ]


def without(table: Table, depth: int | None, *accelerations: str) -> list[Run]:
    """First with every acceleration, and then without each of these in turn."""
    return [exact(table, depth)] + [
        Run(f"without {name}", ours.fit_without, table, {"accelerations": [name], "max_depth": depth})
        for name in accelerations
    ]


def kernel_and_plan(table: Table, **options: Any) -> list[Run]:
    return [
        Run("pltree", ours.fit, table, options),
        Run("by the plan", ours.fit_lists_by_plan, table, options),
    ]


def c45_beside_cart(table: Table, **options: Any) -> list[Run]:
    options |= {"max_depth": 6}
    return [Run(name, ours.fit, table, {"algorithm": name, **options}) for name in ("CART", "C45")]


def c50_beside_r(table: Table) -> list[Run]:
    return [Run("pltree", ours.fit, table, {"algorithm": "C50"}), Run("R's C50", peers.r_c50, table)]


def c50(table: Table, limit: str, **options: Any) -> Run:
    title = ", ".join([limit, *(f"{name}={value}" for name, value in options.items())])
    return Run(title, ours.fit, table, {"algorithm": "C50", "memory_limit": limit, **options})


def auto(table: Table, limit: str) -> Run:
    return Run(f"pltree.fit, memory_limit={limit}", ours.fit_auto, table, {"memory_limit": limit})


def rows(count: int) -> Generated:
    return Generated(standard, count)


LARGE_SETS = ["flights_late", "kddcup99_10pct"]
ACCURACY_SETS = [
    *["adult", "bank_marketing", "car", "hypothyroid", "kr_vs_kp"],
    *["letter", "nursery", "segment", "splice", "titanic"],
]
IN_MEMORY_ROWS = [100_000, M, 10 * M]
CAPPED_ROWS = [5 * M, 10 * M, 20 * M, 50 * M]
# A fully grown regression tree has a leaf for each row, so these give 10,000 and 100,000 nodes.
TREE_SIZES = [Generated(standard, count, "score") for count in (5_000, 50_000)]

CASES: dict[str, Case] = {
    "1m": two_classes(rows(M)) | other_targets(standard, M),
    "10m": two_classes(rows(10 * M)),
    "10m-targets": other_targets(standard, 10 * M),
    "business-1m": two_classes(Generated(business, M)),
    "business-10m": two_classes(Generated(business, 10 * M)),
    "messy-1m": two_classes(Generated(messy, M)) | other_targets(messy, M),
    "messy-10m": two_classes(Generated(messy, 10 * M)),
    "messy-10m-targets": other_targets(messy, 10 * M),
    "wide": {"500 columns": versus(Generated(wide, 100_000, arguments=(500,)))},
    "short-and-wide": {"3,000 columns, depth 6": versus(Generated(wide, 5_000, arguments=(3_000,)), 6)},
    "default-call": {
        f"{name}, fully grown": versus(Generated(standard, count, target), None)
        for count, size in [(200_000, "200k"), (M, "1m")]
        for target, name in [("y", f"{size}, two classes"), ("score", f"{size}, regression")]
    },
    "500-rows": {
        "in memory": [Run("pltree", ours.fit_tiny, rows(500), {"algorithm": "CART", "max_depth": 8})]
    },
    "c45-floats": {
        "depth 6": c45_beside_cart(Generated(wide, M, arguments=(12,))),
        "depth 6, one column with nulls": c45_beside_cart(Generated(one_gappy, M, arguments=(12,))),
        "depth 6, a fifth null, 500MB": c45_beside_cart(
            Generated(gappy, M, arguments=(12,)), memory_limit="500MB"
        ),
    },
    "c50": {
        "adult": c50_beside_r(Public("adult", split=True)),
        "flights_late without tailnum": c50_beside_r(
            Public("flights_late", split=True, without=("tailnum",))
        ),
        "1m": c50_beside_r(rows(M)),
    },
    "c50-limits": {
        "labels": [c50(Generated(nominal, 3 * M), "400MB", max_depth=6, trials=3, rules=True)],
        "a fifth null": [
            c50(Generated(gappy, 300_000, arguments=(12,)), "500MB", max_depth=4, trials=3, winnow=True)
        ],
        "1,000 classes": [c50(Generated(many_classes, 300_000, arguments=(1_000,)), "500MB", max_depth=4)],
        "100,000 categories": [
            c50(Generated(many_categories, M, arguments=(100_000,)), "600MB", max_depth=3)
        ],
        "no limit on depth": [c50(rows(M), "600MB")],
    },
    "c50-10m": {"depth 2": [c50(rows(10 * M), "1GB", trials=10, max_depth=2)]},
    "c50-10m-deep": {"no limit on depth": [c50(rows(10 * M), "1GB", trials=10)]},
    "wide-boosting": {
        "one round on 1,000 columns": [
            Run(
                limit,
                ours.fit,
                Generated(wide, 20_000, arguments=(1_000,)),
                {"algorithm": "GradientBoosting", "n_estimators": 1, "memory_limit": limit},
            )
            for limit in ("1GB", "600MB")
        ]
    },
    "accelerations": {
        "two classes": without(rows(M), 8, "bins"),
        "regression": without(Generated(standard, 5 * M, "score"), 8, "subtraction"),
        "fully grown": without(rows(200_000), None, "sorted_lists"),
    },
    "kernel": {
        "two classes": kernel_and_plan(rows(200_000)),
        "regression": kernel_and_plan(Generated(standard, 200_000, "score")),
        "five classes": kernel_and_plan(Generated(standard, 200_000, "grade")),
        "entropy": kernel_and_plan(rows(200_000), criterion="entropy"),
        "C4.5": kernel_and_plan(Generated(wide, 200_000, arguments=(12,)), algorithm="C45"),
    },
    "real": {name: versus(Public(name)) for name in LARGE_SETS},
    "fully-grown": {name: versus(Public(name), None) for name in [*LARGE_SETS, "adult", "letter"]},
    "loan": {
        "tiny table": [
            Run("streaming group_by", ours.tiny_group_by, Loan()),
            *(Run(f"pltree {name}", ours.fit_tiny, Loan(), {"algorithm": name}) for name in ("ID3", "CART")),
        ]
    },
    "floor": {
        "two classes": [
            exact(rows(10 * M)),
            Run("read the columns", ours.read_columns, rows(10 * M)),
            Run("one counting pass", ours.count_once, rows(10 * M)),
        ]
    },
    "predict": {"depth 8": predicting(8), "fully grown": predicting(None)},
    "memory": {"two classes": [exact(rows(10 * M)), *(capped(rows(count)) for count in CAPPED_ROWS)]},
    # Regression holds the most for each row, and these limits leave the least slack.
    "tight": {"regression": [capped(Generated(standard, M, "score"), limit=s) for s in ("360MB", "500MB")]},
    "auto": {"depth 8, then pltree.fit": [capped(rows(10 * M)), auto(rows(10 * M), "1GB")]},
    "sources": {
        limit: [
            Run(
                f"{form}, {how}",
                sources.fit,
                sources.Saved(rows(3 * M), form),
                {"opener": how, "memory_limit": limit},
            )
            for form, how in sources.KINDS
        ]
        for limit in ("400MB", "1GB")
    },
    "wide-sources": {
        "200 columns, 400MB": [
            Run(
                form,
                sources.fit,
                sources.Saved(Generated(wide, 300_000, arguments=(200,)), form),
                {"opener": "path", "memory_limit": "400MB"},
            )
            for form in ("one-group.parquet", "one-batch.arrow")
        ]
    },
    "scoring": {
        "scan to sink": [
            Run("pltree", ours.score_to_file, rows(50 * M), {"trained_on": rows(M), "max_depth": 8})
        ]
    },
    "dask": {
        "one thread a worker": [
            Run(name, ours.fit_on_dask, rows(10 * M), {"workers": workers, "max_depth": 8})
            for name, workers in [("one worker", 1), ("two workers", 2)]
        ]
    },
    "c45": {
        f"{name}, pruned": [
            Run("pltree", ours.fit, Public(name), {"algorithm": "C45"}),
            Run("J48", peers.j48, Public(name)),
        ]
        for name in LARGE_SETS
    },
    "id5r": {"depth 4": updating(4), "fully grown": updating(None)},
    "accuracy": {
        f"{name}, pruned": [
            Run("pltree", ours.fit_pruned, Public(name, split=True)),
            Run("scikit-learn", peers.scikit_learn_pruned, Public(name, split=True)),
        ]
        for name in ACCURACY_SETS
    },
    "columns": {"200, then 2,000": [exact(Generated(wide, 20_000, arguments=(n,))) for n in (200, 2_000)]},
    "categories": {
        "10,000, then 100,000": [
            exact(Generated(many_categories, M, arguments=(n,))) for n in (10_000, 100_000)
        ]
    },
    "nodes": {"fit, fully grown": [exact(table, None) for table in TREE_SIZES]}
    | {use: [Run("pltree", ours.use_tree, t, {"use": use}) for t in TREE_SIZES] for use in ours.TREE_USES},
    "scaling": {f"{n:,} rows": [*versus(rows(n)), lightgbm(rows(n))] for n in IN_MEMORY_ROWS}
    | {"under 1 GB": [capped(rows(count)) for count in CAPPED_ROWS]},
    "business-40m": {
        "two classes": [exact(Generated(business, 10 * M)), capped(Generated(business, 40 * M))]
    },
    "700m": {
        "ten features": [
            Run("pltree, memory_limit=2GB", ours.fit_on_disk, table, {"max_depth": 8, "memory_limit": "2GB"})
            for table in (Generated(narrow, 70 * M), Generated(narrow, 700 * M))
        ]
    },
    "depth-16": {"depth 8 in memory, then depth 16": [exact(rows(10 * M)), capped(rows(10 * M), 16)]},
}
ON_REQUEST = ["700m", "depth-16", "c50-10m", "c50-10m-deep"]
