"""Groups, out-of-fold scores, bins and quantiles beside what they replace: `python -m benchmarks.pipeline`.

Each line is measured in a process of its own, and reading is timed.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import polars as pl

import pltree
from benchmarks.measure import Result, in_new_process, timed
from benchmarks.peers import Reader
from benchmarks.tables import ROOT, Files, Generated, Public, Settings, standard

M = 1_000_000
TREE, GROUP, QUANTILE = pltree.CART(max_depth=8), "i5", 0.9  # That column has 100 values.


def one_tree(files: Files) -> Result:
    with timed() as result:
        TREE.fit(files.train, files.target, features=files.features)
    return result


def by_groups(files: Files) -> Result:
    with timed() as result:
        result.note = (
            f"{TREE.fit(files.train, files.target, features=files.features, by=GROUP).n_leaves - 1:,} leaves"
        )
    return result


def loop_over_groups(files: Files) -> Result:
    with timed() as result:
        groups = files.scan().collect().partition_by(GROUP, include_key=False)
        result.note = f"{sum(TREE.fit(rows, files.target).n_leaves for rows in groups):,} leaves"
    return result


def five_folds(files: Files) -> Result:
    with timed() as result:
        scored = pltree.cross_predict(TREE, files.train, files.target, features=files.features)
        scored.select("prediction", "proba").collect()
    return result


def all_bins(files: Files) -> Result:
    with timed() as result:
        pltree.fit_bins(files.train, files.target, features=files.features)
    return result


def quantile(files: Files) -> Result:
    learner = pltree.GradientBoostingRegressor(loss="quantile", quantile=QUANTILE)
    with timed() as result:
        model = learner.fit(files.train, files.target)
    return _with_pinball_loss(result, *pl.read_parquet(files.held_out).select(files.target, model.predict()))


def quantile_lightgbm(files: Files) -> Result:
    import lightgbm

    reader = Reader(files)
    options = {"objective": "quantile", "alpha": QUANTILE, "max_depth": 6, "num_leaves": 64, "verbose": -1}
    with timed() as result:
        features, target = reader.frame(files.train)
        data = lightgbm.Dataset(
            features.to_arrow(), target.to_numpy(), categorical_feature=list(reader.categories)
        )
        model = lightgbm.train(options | {"lambda_l2": 1}, data, num_boost_round=100)
    features, truth = reader.frame(files.held_out)
    return _with_pinball_loss(result, truth, pl.Series(model.predict(features.to_arrow())))


def _with_pinball_loss(result: Result, truth: pl.Series, predicted: pl.Series) -> Result:
    residual = truth - predicted
    loss = (residual * (QUANTILE - (residual < 0).cast(pl.Float64))).mean()
    result.note = f"pinball loss {loss:.5g}, covering {(residual <= 0).mean():.1%}"
    return result


CASES: dict[str, tuple[Generated | Public, Callable[[Files], Result], Callable[[Files], Result]]] = {
    "by": (Generated(standard, M), by_groups, loop_over_groups),
    "cross_predict": (Generated(standard, M), five_folds, one_tree),
    "fit_bins": (Generated(standard, 10 * M), all_bins, one_tree),
    "quantile": (Public("diamonds", split=True), quantile, quantile_lightgbm),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pipeline", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--work-dir", type=Path, default=Path(tempfile.gettempdir(), "pltree-benchmarks"))
    parser.add_argument("--data-dir", type=Path, default=ROOT.parent / "shared" / "data")
    arguments = parser.parse_args()
    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    print("| Case | Work | Seconds | Peak MB | Note |\n|---|---|--:|--:|---|")
    for name in arguments.cases or CASES:
        table, *sides = CASES[name]
        files = table.files(Settings(arguments.work_dir, arguments.data_dir, 1.0))
        for work in sides:
            result = in_new_process(work, files)
            figures = f"{result.seconds:.3g} | {result.peak_bytes / 1e6:,.0f} | {result.note}"
            print(f"| `{name}` | {work.__name__} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
