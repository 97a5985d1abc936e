"""The peers' side of each case, each on the fastest fair route found. Each function runs in a new process."""

import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from benchmarks.measure import Result, in_new_process, peak_bytes, quality, timed
from benchmarks.tables import Files, UnavailableError

WEKA = Path("/usr/share/java/weka.jar")


class Reader:
    """Reads with polars, and turns strings into their rank among the labels of the first file read."""

    def __init__(self, files: Files) -> None:
        self.files = files
        strings = files.scan().select(cs.string()).collect_schema().names()
        self.categories = {name: pl.Categories(name) for name in strings}
        self.labels: dict[str, pl.Series] = {}

    def frame(self, path: Path, first: int = 0, n_rows: int | None = None) -> tuple[pl.DataFrame, pl.Series]:
        casts = {name: pl.Categorical(categories) for name, categories in self.categories.items()}
        scan = pl.scan_parquet(path).slice(first, n_rows).select(*self.files.features, self.files.target)
        frame = scan.cast(casts).collect()
        frame = frame.with_columns(self._ranks(frame[name]) for name in casts)
        return frame.drop(self.files.target), frame[self.files.target]

    def matrix(self, path: Path, first: int = 0, n_rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Float32 by columns, which scikit-learn neither copies nor reads across."""
        features, target = self.frame(path, first, n_rows)
        return features.cast(pl.Float32).to_numpy(order="fortran"), target.to_numpy()

    def judge(self, result: Result, model: Any) -> Result:
        if self.files.held_out:
            features, truth = self.matrix(self.files.held_out)
            result.held_out = quality(
                pl.Series(truth), pl.Series(model.predict(features)), self.files.regression
            )
        return result

    def _ranks(self, column: pl.Series) -> pl.Series:
        # Codes go by first appearance, which differs from run to run. Ranks do not.
        by_code = self.categories[column.name].to_series().head(column.to_physical().max() + 1)
        labels = self.labels.setdefault(column.name, by_code.sort())
        return labels.search_sorted(by_code).gather(column.to_physical()).alias(column.name)


def scikit_learn(files: Files, **options: Any) -> Result:
    model, reader = _scikit_learn_tree(files, **options), Reader(files)
    with timed() as result:
        model.fit(*reader.matrix(files.train))
    result.note = f"{model.get_n_leaves():,} leaves"
    return reader.judge(result, model)


def r_c50(files: Files, trials: int = 1) -> Result:
    """R times its own reading, conversion and fit. It needs the packages C50 and arrow."""
    if (program := shutil.which("Rscript")) is None:
        raise UnavailableError("Rscript is not on the PATH; conda-forge has r-c50 and r-arrow")
    arguments = [files.train, files.held_out or "", files.target, trials, *files.features]
    script = Path(__file__).with_name("c50.R")
    done = subprocess.run(
        [program, script, *map(str, arguments)], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise UnavailableError(f"R failed: {' '.join(done.stderr.split())[:200]}")
    seconds, peak, leaves, accuracy = map(float, done.stdout.split())
    return Result(seconds, int(peak), accuracy if files.held_out else None, f"{leaves:,.0f} leaves")


def scikit_learn_pruned(files: Files) -> Result:
    """One-hot strings, five folds, 30 alphas along the path and the one-standard-error rule."""
    from joblib.externals.loky import get_reusable_executor
    from sklearn.model_selection import GridSearchCV, StratifiedKFold

    def simplest_near_best(scores: dict[str, np.ndarray]) -> int:
        accuracy = scores["mean_test_score"]
        standard_error = np.sqrt(accuracy.max() * (1 - accuracy.max()) / files.rows)
        return np.flatnonzero(accuracy >= accuracy.max() - standard_error)[-1]

    model = _scikit_learn_tree(files)
    with timed() as result:
        both = pl.concat([pl.read_parquet(files.train), pl.read_parquet(files.held_out)])
        labels = both.drop_in_place(files.target)
        matrix = both.to_dummies(cs.string()).cast(pl.Float32).to_numpy()
        train = matrix[: files.rows], (labels.rank("dense") - 1).to_numpy()[: files.rows]
        path = np.unique(model.cost_complexity_pruning_path(*train).ccp_alphas.clip(0))
        between = np.sqrt(path[:-1] * path[1:])
        from_the_root = np.geomspace(1, len(between), 30).round().astype(int)
        grid = {"ccp_alpha": np.unique(between[-from_the_root])}
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        search = GridSearchCV(model, grid, cv=folds, refit=simplest_near_best, n_jobs=-1).fit(*train)
    get_reusable_executor().shutdown()  # Idle workers would hold this process for five minutes.
    predicted = labels.unique().sort().gather(search.predict(matrix[files.rows :]))
    result.held_out = quality(labels[files.rows :], predicted, regression=False)
    result.note = f"{search.best_estimator_.get_n_leaves():,} leaves"
    return result


def scikit_learn_predict(files: Files, trained_on: Files, **options: Any) -> Result:
    """Predict a matrix that is in memory, already encoded and laid out by rows."""
    model = in_new_process(_scikit_learn_grown, trained_on, **options)
    features = np.ascontiguousarray(Reader(files).matrix(files.train)[0])
    with timed() as result:
        model.predict(features)
    result.note = f"{model.tree_.node_count:,} nodes"
    return result


def lightgbm(files: Files, max_depth: int) -> Result:
    """One tree of 255 bins, from Arrow with no copy."""
    import lightgbm

    reader = Reader(files)
    options = {
        "objective": "regression" if files.regression else "binary",
        "max_depth": max_depth,
        "num_leaves": 2**max_depth,
        "min_data_in_leaf": 1,
        "learning_rate": 1,
        "force_col_wise": True,
        "verbose": -1,
    }
    # LightGBM imports more when it first meets an Arrow table.
    lightgbm.train(options, lightgbm.Dataset(pl.DataFrame({"x": [0.0, 1.0]}).to_arrow(), [0, 1]), 1)
    with timed() as result:
        features, target = reader.frame(files.train)
        nominal = [name for name in features.columns if name in reader.categories]
        data = lightgbm.Dataset(features.to_arrow(), target.to_numpy(), categorical_feature=nominal)
        del features
        model = lightgbm.train(options, data, num_boost_round=1)
    features, truth = reader.frame(files.held_out)
    predicted = pl.Series(model.predict(features.to_arrow()))
    result.held_out = quality(truth, predicted if files.regression else predicted.round(), files.regression)
    result.note = f"{model.dump_model()['tree_info'][0]['num_leaves']:,} leaves"
    return result


def j48(files: Files) -> Result:
    """Weka cannot read Parquet, so this is its own time for the build alone, which favours it."""
    if not WEKA.exists() or not shutil.which("java"):
        raise UnavailableError("Debian's weka is not installed")
    with tempfile.TemporaryDirectory(dir=files.work_dir) as folder:
        arff, report = Path(folder, "train.arff"), Path(folder, "report.txt")
        _write_arff(files.scan().collect(), arff)
        command = ["java", "-cp", WEKA, "weka.classifiers.trees.J48", "-no-cv", "-t", arff]
        with report.open("w") as output, subprocess.Popen(command, stdout=output) as java:
            peak = 0
            while java.poll() is None:
                peak = max(peak, peak_bytes(java.pid))
                time.sleep(0.05)
        text = report.read_text()
    seconds = re.search(r"Time taken to build model: ([\d.]+)", text)[1]
    leaves = re.search(r"Number of Leaves\s*:\s*(\d+)", text)[1]
    return Result(float(seconds), peak, note=f"{int(leaves):,} leaves; reading not timed")


def _scikit_learn_tree(files: Files, **options: Any) -> Any:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    return (DecisionTreeRegressor if files.regression else DecisionTreeClassifier)(random_state=0, **options)


def _scikit_learn_grown(files: Files, **options: Any) -> Any:
    return _scikit_learn_tree(files, **options).fit(*Reader(files).matrix(files.train))


def _write_arff(frame: pl.DataFrame, path: Path) -> None:
    """Columns and categories go by number, so that nothing needs quoting."""
    kinds = [
        "{" + ",".join(str(code + 1) for code in range(column.drop_nulls().n_unique())) + "}"
        if column.dtype == pl.String
        else "numeric"
        for column in frame
    ]
    header = ["@relation table", *(f"@attribute a{i} {kind}" for i, kind in enumerate(kinds)), "@data\n"]
    rows = frame.with_columns(cs.string().rank("dense")).write_csv(include_header=False, null_value="?")
    path.write_text("\n".join(header) + rows)
