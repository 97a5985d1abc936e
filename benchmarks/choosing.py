"""`pltree.fit` beside scikit-learn's tree in a grid search: quality on held-out rows, and time.

    python -m benchmarks.choosing

A quarter of each public set is held out. The recipe's constants were chosen on the TUNING sets alone.
"""

import argparse
import statistics
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.metrics import mean_squared_error, roc_auc_score

import pltree
from benchmarks.measure import in_new_process, timed
from benchmarks.scores import log_loss, minus_log_loss
from benchmarks.tables import ROOT

TUNING = [
    *["abalone", "adult", "anneal", "california_housing", "car", "credit_a"],
    *["flights_late", "hypothyroid", "letter", "segment", "tic_tac_toe", "vote"],
]
APART = [
    *["auto_mpg", "bank_marketing", "cpu", "diamonds", "glass", "kddcup99_10pct"],
    *["kr_vs_kp", "mushroom", "nursery", "sick", "splice", "titanic"],
]
AMOUNTS = {"abalone", "auto_mpg", "california_housing", "cpu", "diamonds"}
GIVEN_AWAY = {"flights_late": ["dep_time", "dep_delay"]}  # A late departure all but tells a late arrival.
GRID = {"max_depth": [3, 5, 8, 12, None], "min_samples_leaf": [1, 10, 50]}
MOST_ONE_HOT = 50  # A string with more categories goes to scikit-learn as their ranks.
USELESS_CATEGORIES = 3_000


@dataclass(frozen=True)
class Split:
    train: Path
    test: Path
    is_amount: bool


@dataclass(frozen=True)
class Scores:
    seconds: float
    n_leaves: int
    loss: float  # Log loss, or squared error.
    auc: float | None  # The mean over the classes of each against the rest.


def split_set(name: str, data_dir: Path, folder: Path, *, useless: bool = False) -> Split:
    rows = pl.read_parquet(data_dir / f"{name}.parquet").drop(GIVEN_AWAY.get(name, [])).drop_nulls("target")
    rows = rows.sample(fraction=1, shuffle=True, seed=0)
    if useless:
        codes = np.random.default_rng(0).integers(USELESS_CATEGORIES, size=rows.height)
        rows = rows.with_columns(useless=pl.Series(codes).cast(pl.String))
    split = Split(folder / "train.parquet", folder / "test.parquet", name in AMOUNTS)
    rows[rows.height // 4 :].write_parquet(split.train)
    rows[: rows.height // 4].write_parquet(split.test)
    return split


def ours(split: Split) -> Scores:
    warnings.simplefilter("ignore", pltree.PltreeWarning)
    with timed() as result:
        tree = pltree.fit(split.train, "target", progress=False)
    test = pl.read_parquet(split.test)
    answers = test.select(tree.predict() if split.is_amount else tree.predict_proba().struct.unnest())
    return Scores(result.seconds, tree.n_leaves, *judged(test["target"], tree.classes, answers.to_numpy()))


def as_matrix(features: pl.DataFrame) -> np.ndarray:
    many = [name for name in features.select(cs.string()).columns if features[name].n_unique() > MOST_ONE_HOT]
    features = features.with_columns(cs.by_name(many).rank("dense"))
    if features.select(cs.string()).width:
        features = features.to_dummies(cs.string())
    return features.cast(pl.Float32).to_numpy()


def grid_search(split: Split) -> Scores:
    """It is scored by the loss that it is then judged by, which its default scoring would not be."""
    from joblib.externals.loky import get_reusable_executor
    from sklearn.model_selection import GridSearchCV
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    warnings.simplefilter("ignore", UserWarning)  # Some sets have a class with fewer rows than folds.
    with timed() as result:
        train, test = pl.read_parquet(split.train), pl.read_parquet(split.test)
        matrix = as_matrix(pl.concat([train, test]).drop("target"))
        model, scoring = DecisionTreeRegressor, "neg_mean_squared_error"
        y, classes = train["target"], None
        if not split.is_amount:
            model, scoring = DecisionTreeClassifier, minus_log_loss
            y, classes = y.rank("dense") - 1, y.unique().sort().to_list()
        search = GridSearchCV(model(random_state=0), GRID, scoring=scoring, cv=5, n_jobs=-1)
        search.fit(matrix[: train.height], y.to_numpy())
    get_reusable_executor().shutdown()  # Idle workers would hold this process for five minutes.
    answers = (search.predict if split.is_amount else search.predict_proba)(matrix[train.height :])
    n_leaves = search.best_estimator_.get_n_leaves()
    return Scores(result.seconds, n_leaves, *judged(test["target"], classes, answers))


def judged(truth: pl.Series, classes: list | None, answers: np.ndarray) -> tuple[float, float | None]:
    if classes is None:
        return mean_squared_error(truth.to_numpy(), answers), None
    is_class = np.column_stack([(truth == label).to_numpy() for label in classes])
    aucs = [roc_auc_score(own, answers[:, k]) for k, own in enumerate(is_class.T) if own.any()]
    return log_loss(is_class, answers), statistics.mean(aucs)


def leaves_on_noise(seed: int, is_amount: bool, n_rows: int) -> int:
    rng = np.random.default_rng(seed)
    rows = pl.DataFrame({f"x{i}": rng.normal(size=n_rows) for i in range(5)}).with_columns(
        c=pl.Series(rng.integers(10, size=n_rows)).cast(pl.String),
        y=rng.normal(size=n_rows) if is_amount else rng.integers(2, size=n_rows),
    )
    return pltree.fit(rows, "y", seed=seed).n_leaves


def compare(title: str, names: list[str], data_dir: Path, folder: Path) -> None:
    print(f"\n{title}. Each pair is pltree / scikit-learn.\n")
    print(
        "| Set | Rows | Loss | AUC | With a useless column | Leaves | Seconds | Speed |\n|---|" + "--:|" * 7
    )
    pairs = []
    for name in names:
        split = split_set(name, data_dir, folder)
        n_rows, (own, peer) = (
            pl.read_parquet(split.train).height,
            (in_new_process(work, split) for work in (ours, grid_search)),
        )
        pairs.append((own, peer))
        aucs = ["", ""]
        if not split.is_amount:
            with_useless = in_new_process(ours, split_set(name, data_dir, folder, useless=True))
            aucs = [f"{own.auc:.3f} / {peer.auc:.3f}", f"{with_useless.auc - own.auc:+.4f}"]
        cells = [f"`{name}`", f"{n_rows:,}", f"{own.loss:.3g} / {peer.loss:.3g}", *aucs]
        cells += [f"{own.n_leaves:,} / {peer.n_leaves:,}", f"{own.seconds:.3g} / {peer.seconds:.3g}"]
        print("|", " | ".join([*cells, f"{peer.seconds / own.seconds:.1f}"]), "|", flush=True)
    ahead = [own.auc - peer.auc for own, peer in pairs if own.auc is not None]
    print(
        f"\nThe loss is lower on {sum(own.loss < peer.loss for own, peer in pairs)} of {len(pairs)}.", end=" "
    )
    print(
        f"AUC is ahead by {statistics.mean(ahead):+.4f} on average, and by {min(ahead):+.4f} at worst."
        if ahead
        else ""
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", nargs="*", metavar="SET", help="default: all, and then pure noise")
    parser.add_argument("--data-dir", type=Path, default=ROOT.parent / "shared" / "data")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for title, names in ("The sets that the recipe was tuned on", TUNING), ("The other sets", APART):
            if names := [name for name in names if name in (arguments.sets or names)]:
                compare(title, names, arguments.data_dir, Path(folder))
    if not arguments.sets:
        for is_amount, n_rows in (False, 300), (False, 5_000), (True, 300), (True, 5_000):
            sizes = [leaves_on_noise(seed, is_amount, n_rows) for seed in range(100, 120)]
            kind = "numbers" if is_amount else "two classes"
            print(
                f"\nPure noise, {kind}, {n_rows:,} rows: one leaf in {sizes.count(1)} of {len(sizes)} seeds."
            )


if __name__ == "__main__":
    main()
