"""Every learner, set to grow as far as it can on a few rows, behind one way to fit."""

import polars as pl

import pltree

CUTTERS = {
    "CART": pltree.CART(),
    "CARTRegressor": pltree.CARTRegressor(),
    "C45": pltree.C45(min_samples_leaf=1, prune=False),
    "CHAID": pltree.CHAID(min_samples_split=2, min_samples_leaf=1, alpha_merge=0.6, alpha_split=1.0),
}
NOMINAL = {"ID3": pltree.ID3(), "CLS": pltree.CLS(), "ID4": pltree.ID4(), "ID5R": pltree.ID5R()}
LEARNERS = CUTTERS | NOMINAL
# CLS differs from ID3 only in the feature that it chooses, and ID4 in one update does not differ from ID5R.
DISTINCT = [name for name in LEARNERS if name not in ("CLS", "ID4")]
CLASSIFIERS = [name for name in LEARNERS if name != "CARTRegressor"]
EVERY_KIND = {  # One learner for each way in which a model routes rows.
    "CART": pltree.CART(),
    "C45": CUTTERS["C45"],
    "rules": pltree.C50(rules=True),
    "boosted C50": pltree.C50(trials=2),
    "forest": pltree.RandomForest(n_estimators=3),
    "boosting": pltree.GradientBoosting(n_estimators=5, min_samples_leaf=1, learning_rate=0.5),
}


def fit(name, frame, target="y", **options):
    """ID4 gets the rows through one update, and ID5R through two, the later rows first."""
    if name not in ("ID4", "ID5R"):
        return LEARNERS[name].fit(frame, target, **options)
    growing, cut = LEARNERS[name].start(target, **options), frame.height // 2 if name == "ID5R" else 0
    growing.update(frame[cut:])
    growing.update(frame[:cut])
    return growing.tree


def predictions(tree, frame):
    return frame.select(tree.predict()).to_series().to_list()


def nodes_of(tree):
    return pl.from_arrow(tree.nodes)


def reloaded(tree, folder):
    tree.save(folder / "tree.parquet")
    return pltree.load(folder / "tree.parquet")
