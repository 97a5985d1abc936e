"""Boosting beside LightGBM and XGBoost, and forests beside scikit-learn's: `python -m benchmarks.ensembles`.

Each run has a process of its own and all the cores, and reading is timed. Both sides have the same rounds,
depth, rate, leaf size, l2 and bins, or the same trees, features and out-of-bag score. The score is on rows
that were held out: log loss or squared error for boosting, and AUC for forests.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq

import pltree
from benchmarks.measure import Result, in_new_process, timed
from benchmarks.peers import Reader
from benchmarks.scores import log_loss
from benchmarks.tables import ROOT, Files, Generated, Public, Settings, standard

M = 1_000_000


def boost(files: Files, regression: bool = False, memory_limit: str | None = None, **options: Any) -> Result:
    learner = pltree.GradientBoostingRegressor if regression else pltree.GradientBoosting
    with timed() as result:
        model = _fit(learner(**options), files, memory_limit)
    rows = pl.read_parquet(files.held_out)
    scores = model.evaluate(rows)
    return replace(result, held_out=scores.rmse**2 if regression else scores.log_loss)


def boost_lightgbm(files: Files, regression: bool = False, n_estimators: int = 100, **_: Any) -> Result:
    import lightgbm

    # LightGBM imports more when it first meets an Arrow table.
    lightgbm.train({"verbose": -1}, lightgbm.Dataset(pl.DataFrame({"x": [0.0, 1.0]}).to_arrow(), [0, 1]), 1)
    reader = Reader(files)
    with timed() as result:
        model, classes = _lightgbm(reader, regression, n_estimators)
    features, truth = reader.frame(files.held_out)
    predicted = model.predict(features.to_arrow())
    if regression:
        return replace(result, held_out=float(((predicted - truth.to_numpy()) ** 2).mean()))
    proba = predicted if predicted.ndim == 2 else np.column_stack([1 - predicted, predicted])
    return replace(result, held_out=log_loss(truth.to_numpy()[:, None] == classes.to_numpy(), proba))


def boost_xgboost(files: Files, n_estimators: int = 100, **_: Any) -> Result:
    """For two classes, from pages on disk. It has no least number of rows in a leaf, and no memory limit."""
    import xgboost

    reader, row_groups = Reader(files), pq.ParquetFile(files.train)
    types = ["c" if name in reader.categories else "q" for name in files.features]

    class RowGroups(xgboost.DataIter):
        number = 0

        def next(self, input_data: Callable[..., None]) -> bool:
            if self.number == row_groups.num_row_groups:
                return False
            first = sum(row_groups.metadata.row_group(each).num_rows for each in range(self.number))
            matrix, target = reader.matrix(
                files.train, first, row_groups.metadata.row_group(self.number).num_rows
            )
            input_data(data=matrix, label=target, feature_types=types)
            self.number += 1
            return True

        def reset(self) -> None:
            self.number = 0

    options = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1, "lambda": 1, "max_bin": 255}
    with tempfile.TemporaryDirectory(dir=files.work_dir) as folder, timed() as result:
        data = xgboost.ExtMemQuantileDMatrix(
            RowGroups(f"{folder}/page"), max_bin=255, enable_categorical=True
        )
        model = xgboost.train(options, data, n_estimators)
        del data
    matrix, truth = reader.matrix(files.held_out)
    second = model.predict(xgboost.DMatrix(matrix, feature_types=types, enable_categorical=True))
    return replace(result, held_out=log_loss(truth[:, None] == [0, 1], np.column_stack([1 - second, second])))


def predict(files: Files, **options: Any) -> Result:
    """Rows that are in memory as they were read, with the plan made within the time."""
    model, rows = _fit(pltree.GradientBoosting(**options), files), files.scan().collect()
    with timed() as result:
        rows.lazy().select(model.predict_proba()).collect()
    return result


def predict_lightgbm(files: Files, n_estimators: int = 100) -> Result:
    """From a matrix that is already encoded."""
    reader = Reader(files)
    model, _ = _lightgbm(reader, False, n_estimators)
    matrix = np.ascontiguousarray(reader.matrix(files.train)[0])
    with timed() as result:
        model.predict(matrix)
    return result


def imported(files: Files, n_estimators: int = 100) -> Result:
    """LightGBM's model, imported, from scan to sink."""
    reader = Reader(files)
    original = _on_a_tenth(reader, n_estimators)
    model = pltree.import_model(original, features={name: reader.labels.get(name) for name in files.features})
    return _scored(files, model.predict_proba(1))


def imported_lightgbm(files: Files, n_estimators: int = 100) -> Result:
    """The same model's own `predict`, in the same query."""
    reader = Reader(files)
    model = _on_a_tenth(reader, n_estimators)
    codes = (
        pl.col(name).cast(pl.Enum(reader.labels[name])).to_physical() if name in reader.categories else name
        for name in files.features
    )

    def of_batch(batch: pl.Series) -> pl.Series:
        return pl.Series(model.predict(batch.struct.unnest().cast(pl.Float64).to_numpy(order="c")))

    return _scored(files, pl.struct(codes).map_batches(of_batch, pl.Float64, is_elementwise=True))


def _on_a_tenth(reader: Reader, n_rounds: int) -> Any:
    """LightGBM's model with its default trees of 31 leaves."""
    import lightgbm

    matrix, target = reader.matrix(reader.files.train, 0, reader.files.rows // 10)
    nominal = [j for j, name in enumerate(reader.files.features) if name in reader.categories]
    data = lightgbm.Dataset(matrix, target, categorical_feature=nominal)
    return lightgbm.train(
        {"objective": "binary", "verbose": -1, "deterministic": True, "force_row_wise": True}, data, n_rounds
    )


def _scored(files: Files, proba: pl.Expr) -> Result:
    """The score is the mean probability, which both sides should agree on."""
    with tempfile.TemporaryDirectory(dir=files.work_dir) as folder:
        with timed() as result:
            files.scan().select(proba=proba).sink_parquet(path := Path(folder, "scored.parquet"))
        return replace(result, held_out=pl.read_parquet(path)["proba"].mean())


def forest(files: Files, memory_limit: str | None = None, **options: Any) -> Result:
    with timed() as result:
        model = _fit(pltree.RandomForest(**options), files, memory_limit)
    rows = pl.read_parquet(files.held_out)
    proba = rows.lazy().select(model.predict_proba().struct[-1]).collect().to_series()
    return replace(result, held_out=_auc(rows[files.target], proba))


def forest_scikit_learn(files: Files, memory_limit: str | None = None, **options: Any) -> Result:
    from sklearn.ensemble import RandomForestClassifier

    model, reader = (
        RandomForestClassifier(oob_score=True, n_jobs=-1, random_state=0, **options),
        Reader(files),
    )
    with timed() as result:
        model.fit(*reader.matrix(files.train))
    matrix, truth = reader.matrix(files.held_out)
    return replace(result, held_out=_auc(truth, model.predict_proba(matrix)[:, 1]))


def _fit(learner: Any, files: Files, memory_limit: str | None = None) -> pltree.Ensemble:
    options = {"features": files.features, "temp_dir": files.work_dir, "progress": False}
    return learner.fit(files.train, files.target, memory_limit=memory_limit, **options)


def _lightgbm(reader: Reader, regression: bool, n_rounds: int) -> tuple[Any, pl.Series]:
    import lightgbm

    features, target = reader.frame(reader.files.train)
    classes, options = target.unique().sort(), {"objective": "regression"}
    if not regression:
        target = classes.search_sorted(target)
        options = (
            {"objective": "multiclass", "num_class": len(classes)}
            if len(classes) > 2
            else {"objective": "binary"}
        )
    options |= {"max_depth": 6, "num_leaves": 64, "min_data_in_leaf": 20, "lambda_l2": 1, "verbose": -1}
    nominal = [name for name in features.columns if name in reader.categories]
    data = lightgbm.Dataset(features.to_arrow(), target.to_numpy(), categorical_feature=nominal)
    del features
    return lightgbm.train(options, data, num_boost_round=n_rounds), classes


def _auc(truth: Any, proba: Any) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(np.asarray(truth), np.asarray(proba)))


Work = Callable[..., Result]
_BOOST, _FOREST = (boost, boost_lightgbm), (forest, forest_scikit_learn)
CASES: dict[str, tuple[tuple[Work, Work], Generated | Public, dict[str, Any]]] = {
    "boost-1m": (_BOOST, Generated(standard, M), {}),
    "boost-10m": (_BOOST, Generated(standard, 10 * M), {"memory_limit": "1GB"}),
    "boost-10m-xgboost": ((boost, boost_xgboost), Generated(standard, 10 * M), {"memory_limit": "1GB"}),
    **{
        f"boost-{name}": (_BOOST, Public(name, split=True), {"regression": name == "diamonds"})
        for name in ("adult", "flights_late", "diamonds", "letter")
    },
    "predict": ((predict, predict_lightgbm), Generated(standard, M), {}),
    "imported": ((imported, imported_lightgbm), Generated(standard, 10 * M), {}),
    "forest-adult": (_FOREST, Public("adult", split=True), {}),
    "forest-300k": (_FOREST, Generated(standard, 300_000), {}),
    "forest-1m": (_FOREST, Generated(standard, M), {}),
    "forest-limit": (
        _FOREST,
        Generated(standard, 5 * M),
        {"n_estimators": 10, "max_depth": 10, "memory_limit": "600MB"},
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.ensembles", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--trees", type=int, help="rounds or trees on both sides, for a shorter run")
    parser.add_argument("--work-dir", type=Path, default=Path(tempfile.gettempdir(), "pltree-benchmarks"))
    parser.add_argument("--data-dir", type=Path, default=ROOT.parent / "shared" / "data")
    arguments = parser.parse_args()
    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    print("| Case | pltree, s | Peer, s | Speed | pltree, MB | Peer, MB | Score | Peer's score |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in arguments.cases or CASES:
        sides, table, options = CASES[name]
        options = options | ({"n_estimators": arguments.trees} if arguments.trees else {})
        files = table.files(Settings(arguments.work_dir, arguments.data_dir, 1.0))
        ours, peer = both = [in_new_process(work, files, **options) for work in sides]
        cells = [f"{each.seconds:.3g}" for each in both] + [f"{peer.seconds / ours.seconds:.2f}"]
        cells += [f"{each.peak_bytes / 1e6:,.0f}" for each in both]
        cells += ["" if each.held_out is None else f"{each.held_out:.5g}" for each in both]
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
