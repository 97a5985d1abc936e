"""An imported model answers as its original does, and is an ordinary model."""

import json
import math
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn import ensemble, tree
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_limits

import pltree
from pltree.cli import main
from tests.support.all_learners import reloaded
from tests.support.databases import in_duckdb

N = 400
NUMBERS = ["wide", "count", "sparse", "gaps"]
LIGHT = {"n_estimators": 4, "num_leaves": 9, "min_child_samples": 3, "min_data_per_group": 1, "cat_smooth": 1}
LIGHT |= {"verbose": -1, "n_jobs": 1}
XGB = {"n_estimators": 4, "max_depth": 4, "enable_categorical": True, "n_jobs": 1}
FEW = {"n_estimators": 3, "max_depth": 5, "random_state": 0}
HISTOGRAM = {"max_iter": 4, "min_samples_leaf": 3, "max_leaf_nodes": 9}
# Each original, and what it is fitted on: an amount, or two or three classes.
WITH_CATEGORIES = {
    "LightGBM": (lightgbm.LGBMRegressor(**LIGHT), "amount"),
    "LightGBM Poisson": (lightgbm.LGBMRegressor(**LIGHT, objective="poisson"), "amount"),
    "LightGBM pair": (lightgbm.LGBMClassifier(**LIGHT, sigmoid=0.7), "pair"),
    "LightGBM classes": (lightgbm.LGBMClassifier(**LIGHT), "classes"),
    "LightGBM two scores": (lightgbm.LGBMClassifier(**LIGHT, objective="multiclass", num_class=2), "pair"),
    "LightGBM forest": (
        lightgbm.LGBMClassifier(boosting_type="rf", **LIGHT, subsample=0.7, subsample_freq=1),
        "pair",
    ),
    "LightGBM without missing": (lightgbm.LGBMRegressor(**LIGHT, use_missing=False), "amount"),
    "XGBoost": (xgboost.XGBRegressor(**XGB), "amount"),
    "XGBoost gamma": (xgboost.XGBRegressor(**XGB, objective="reg:gamma"), "amount"),
    "XGBoost pair": (xgboost.XGBClassifier(**XGB), "pair"),
    "XGBoost dart": (xgboost.XGBRegressor(**XGB, booster="dart", rate_drop=0.5), "amount"),
    "XGBoost pruned": (xgboost.XGBRegressor(**XGB, gamma=30), "amount"),
    "XGBoost forests": (xgboost.XGBClassifier(**XGB, num_parallel_tree=2, subsample=0.7), "codes"),
    "histogram": (ensemble.HistGradientBoostingRegressor(**HISTOGRAM, loss="poisson"), "amount"),
    "histogram classes": (ensemble.HistGradientBoostingClassifier(**HISTOGRAM), "classes"),
}
OF_NUMBERS = {
    "tree": (tree.DecisionTreeRegressor(max_depth=6, random_state=0), "amount"),
    "tree of classes": (tree.DecisionTreeClassifier(max_depth=6, random_state=0), "classes"),
    "forest": (ensemble.RandomForestClassifier(**FEW, class_weight="balanced"), "classes"),
    "extra trees": (ensemble.ExtraTreesRegressor(**FEW), "amount"),
}
WITHOUT_GAPS = {
    "boosting": (ensemble.GradientBoostingRegressor(n_iter_no_change=1, tol=3, random_state=0), "amount"),
    "boosting classes": (ensemble.GradientBoostingClassifier(**FEW), "classes"),
    "boosting exponential": (ensemble.GradientBoostingClassifier(**FEW, loss="exponential"), "pair"),
}
ORIGINALS = WITH_CATEGORIES | OF_NUMBERS | WITHOUT_GAPS


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On a busy machine, OpenMP's threads spend far longer waiting for each other than working."""
    with threadpool_limits(1):
        yield


@cache
def drawn(seed):
    """Random features of every awkward kind, and targets that depend on them all, and on their gaps."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "wide": rng.normal(size=N) * 1e6,
            "colour": pd.Categorical(rng.choice([*"uvwxyz", None], N), categories=[*"zuyvxw"]),
            "count": rng.poisson(3, N).astype(float),
            "sparse": rng.normal(size=N) * (rng.random(N) < 0.5),
            "shop": pd.Categorical(rng.choice([7, 30, 200, 1000, 41], N)),
            "gaps": np.where(rng.random(N) < 0.3, np.nan, rng.random(N)),
        }
    )
    effects = rng.normal(size=7)[rows["colour"].cat.codes] + rng.normal(size=5)[rows["shop"].cat.codes]
    score = (
        effects + rows["wide"] / 1e6 + rows["count"] % 2 + np.sign(rows["sparse"]) + rows["gaps"].fillna(2)
    )
    codes = np.digitize(score, np.quantile(score, [0.3, 0.7]))
    targets = {"amount": score - score.min() + 0.1, "pair": score > score.median(), "codes": codes}
    return rows, targets | {"classes": np.array(["low", "mid", "high"])[codes]}


def fitted(name, seed=0):
    (original, target), (rows, targets) = ORIGINALS[name], drawn(seed)
    rows = rows if name in WITH_CATEGORIES else rows[NUMBERS]
    rows = rows.fillna(0.5) if name in WITHOUT_GAPS else rows
    return original.fit(rows, targets[target]), rows


def beside_each_threshold(model, rows, *, gaps):
    """Rows that reach each cut, with values on it and beside it, in 64 and in 32 bits, and with gaps."""
    frame, hard = pl.from_pandas(rows), [rows]
    trees = model.members if isinstance(model, pltree.Ensemble) else [model]
    places, cells = [], []
    for member in trees[:6]:
        nodes = pl.DataFrame(member.nodes).filter(pl.col("threshold").abs() < 1e30)
        leaves = frame.select(member.leaf_id()).to_series().to_list()
        parents, reaching = member.nodes["parent_id"].to_pylist(), {}
        for row, node in enumerate(leaves):
            while node is not None and reaching.setdefault(node, row) == row:
                node = parents[node]
        for node, feature, cut in nodes["node_id", "feature", "threshold"].rows():
            single = np.float32(cut)
            near = [cut, *np.nextafter(cut, [-np.inf, np.inf]), single, 0.0]
            for value in [*near, *np.nextafter(single, np.float32([-np.inf, np.inf]))]:
                places.append(reaching.get(node, 0))
                cells.append((feature, float(value)))
    moved = rows.iloc[places].reset_index(drop=True)
    for name in NUMBERS:
        moved[name] = [
            value if own == name else old for (own, value), old in zip(cells, moved[name], strict=True)
        ]
    hard += [
        moved,
        *(rows[:40].assign(**{name: rows[name][:40].where([False] * 40)}) for name in rows if gaps),
    ]
    return pd.concat(hard, ignore_index=True)


def assert_same_answers(model, original, rows, frame=None):
    frame = pl.from_pandas(rows) if frame is None else frame
    close = {"rtol": 1e-5, "atol": 1e-5} if "xgboost" in type(original).__module__ else {"rtol": 1e-7}
    if model.classes is None:
        assert_allclose(frame.select(model.predict()).to_series(), original.predict(rows), **close)
        return
    assert model.classes == original.classes_.tolist()
    proba = frame.select(model.predict_proba()).unnest("proba").to_numpy()
    assert_allclose(proba, original.predict_proba(rows)[:, -proba.shape[1] :], **close)
    is_clear = np.diff(np.sort(proba)[:, -2:])[:, 0] > 1e-4
    assert (frame.select(model.predict()).to_series().to_numpy() == np.array(model.classes)[proba.argmax(1)])[
        is_clear
    ].all()


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ORIGINALS)
def test_it_answers_as_the_original_on_and_beside_each_threshold(name, seed, tmp_path):
    original, rows = fitted(name, seed)
    model = reloaded(pltree.import_model(original), tmp_path)
    assert model.features == list(rows) and isinstance(model, pltree.Tree) == name.startswith("tree")
    assert_same_answers(model, original, beside_each_threshold(model, rows, gaps=name not in WITHOUT_GAPS))


@pytest.mark.parametrize("name", ["LightGBM classes", "XGBoost", "histogram"])
def test_many_rows_get_the_answers_that_few_do(name):
    original, rows = fitted(name)
    model, few = pltree.import_model(original), pl.from_pandas(rows)
    answer = model.predict() if model.classes is None else model.predict_proba()
    assert pl.concat([few] * 30, rechunk=True).select(answer).tail(N).equals(few.select(answer))


@pytest.mark.parametrize("name", ["LightGBM", "histogram"])
def test_an_unseen_label_goes_where_the_original_sends_it(name):
    original, rows = fitted(name)
    rows = rows.assign(colour=pd.Categorical(["new"] * N), shop=pd.Categorical([5] * N))
    assert_same_answers(pltree.import_model(original), original, rows)


def test_contributions_are_those_of_the_original():
    light, rows = fitted("LightGBM")
    found = pltree.import_model(light).contributions(pl.from_pandas(rows))
    assert_allclose(found.to_numpy(), light.predict(rows, pred_contrib=True), atol=1e-9)
    boosted, _ = fitted("XGBoost pair")
    expected = boosted.get_booster().predict(
        xgboost.DMatrix(rows, enable_categorical=True), pred_contribs=True
    )
    assert_allclose(pltree.import_model(boosted).contributions(pl.from_pandas(rows)), expected, atol=1e-4)


def test_importance_is_that_of_the_original():
    def importance(original):
        table = pltree.import_model(original).feature_importance()
        return [dict(table["feature", "importance"].rows())[name] for name in original.feature_names_in_]

    light, _ = fitted("LightGBM")
    gain = light.booster_.feature_importance("gain")
    assert_allclose(importance(light), gain / gain.sum(), atol=1e-6)
    for name in "tree", "forest", "boosting":
        original, _ = fitted(name)
        assert_allclose(importance(original), original.feature_importances_, atol=1e-6)


@pytest.mark.parametrize("name", ["LightGBM", "XGBoost", "tree"])
def test_sql_and_single_rows_answer_as_the_original(name):
    original, rows = fitted(name)
    model = pltree.import_model(original)
    rows = beside_each_threshold(model, rows, gaps=True)
    frame, expected = pl.from_pandas(rows), original.predict(rows)
    assert_allclose(in_duckdb(frame, model.to_sql()), expected, rtol=1e-5)
    assert_allclose(list(map(model.predict_row, frame.to_dicts())), expected, rtol=1e-5)


def test_an_imported_tree_can_be_read_pruned_and_refitted():
    original, rows = fitted("tree of classes")
    model = pltree.import_model(original, target="y")
    frame = pl.from_pandas(rows).with_columns(y=drawn(0)[1]["classes"])
    assert sorted(model.nodes["n_rows"].to_pylist()) == sorted(original.tree_.n_node_samples)
    assert model.evaluate(frame).accuracy == pytest.approx(original.score(rows, frame["y"]))
    assert model.refit(frame).nodes["proba"].to_pylist()[0] == model.nodes["proba"].to_pylist()[0]
    assert model.prune(pl.col("depth") == 1).n_leaves == 2
    assert model.split(0, frame, "count", 2.5).nodes["threshold"][0].as_py() == 2.5
    assert "CART tree for 'y'" in str(model) and "<svg" in model.to_svg()


def test_a_strict_cut_of_xgboost_is_not_shown_as_including_its_value():
    original = xgboost.XGBRegressor(n_estimators=1, max_depth=1).fit(
        np.arange(6.0)[:, None], [0, 0, 0, 9, 9, 9]
    )
    assert "1) x0 <= 2.99999988  w=3  -1.0125 *" in str(pltree.import_model(original).members[0])


def test_booleans_and_integers_stand_in_for_floats(tmp_path):
    rows = pd.DataFrame({"flag": [True, False] * 20, "count": np.arange(40) // 2})
    original = xgboost.XGBRegressor(**XGB).fit(rows, rows["flag"] * 9 + rows["count"])
    model = reloaded(pltree.import_model(original), tmp_path)
    assert_same_answers(model, original, rows)
    assert model.predict_row({"flag": True, "count": 0}) == pytest.approx(original.predict(rows)[0], rel=1e-5)
    assert_allclose(in_duckdb(pl.from_pandas(rows), model.to_sql()), original.predict(rows), rtol=1e-5)


def test_early_stopping_keeps_the_rounds_that_the_original_predicts_by(tmp_path):
    (rows, targets), (other, noise) = drawn(0), drawn(1)
    options = XGB | {"n_estimators": 50, "early_stopping_rounds": 3}
    original = xgboost.XGBRegressor(**options)
    original.fit(rows, targets["amount"], eval_set=[(other, noise["amount"])], verbose=False)
    original.save_model(tmp_path / "model.ubj")
    for source in original, tmp_path / "model.ubj":
        assert_same_answers(pltree.import_model(source), original, rows)
    assert len(pltree.import_model(original.get_booster()).members) == original.best_iteration + 4


@pytest.mark.parametrize("name, file", [("LightGBM", "m.txt"), ("XGBoost", "m.json"), ("XGBoost", "m.ubj")])
def test_the_command_imports_a_file(name, file, tmp_path, capsys):
    original, rows = fitted(name)
    getattr(original, "booster_", original).save_model(path := tmp_path / file)
    if file != "m.ubj":  # As an editor on Windows would save it.
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert main(["import", str(path), "--target", "price", "--output", str(tmp_path / "m.parquet")]) == 0
    assert capsys.readouterr().out == f"{name} ensemble for 'price': 4 trees\n"
    assert_same_answers(pltree.load(tmp_path / "m.parquet"), original, rows)

    path.write_bytes(path.read_bytes()[:2500])
    with pytest.raises(pltree.ModelFileError, match="damaged"):
        pltree.import_model(path)


@pytest.mark.parametrize(
    "words, names", [(["a,b,c"], "a b c"), (["a,b", "c"], "a b c"), (["a,b", "c", "d"], "a,b c d")]
)
def test_the_command_takes_names_that_are_joined_by_commas(words, names, tmp_path):
    original = lightgbm.LGBMRegressor(**LIGHT).fit(np.arange(60.0).reshape(20, 3), np.arange(20.0))
    original.booster_.save_model(path := tmp_path / "m.txt")
    assert main(["import", str(path), "-o", str(tmp_path / "m.parquet"), "--features", *words]) == 0
    assert pltree.load(tmp_path / "m.parquet").features == names.split()


def test_other_files_are_refused(tmp_path):
    (tmp_path / "data.json").write_text(json.dumps({"a": 1}))
    with pytest.raises(pltree.ModelFileError, match="not a file from the save_model"):
        pltree.import_model(tmp_path / "data.json")
    with pytest.raises(pltree.ModelFileError, match="No such file"):
        pltree.import_model(tmp_path / "absent.txt")


def test_features_name_the_columns_and_the_categories_of_their_codes():
    rows, targets = drawn(0)
    codes = np.column_stack([rows["colour"].cat.codes.where(rows["colour"].notna()), rows["count"]])
    frame, labels = pl.from_pandas(rows), list(rows["colour"].cat.categories)
    light = lightgbm.LGBMRegressor(**LIGHT).fit(codes, targets["amount"], categorical_feature=[0]).booster_
    as_numbers = lightgbm.LGBMRegressor(**LIGHT).fit(codes, targets["amount"]).booster_
    boosted = xgboost.XGBRegressor(**XGB, feature_types=["c", "q"]).fit(codes, targets["amount"])
    for original in light, as_numbers, boosted:
        for categories in labels, pl.Enum(labels):
            model = pltree.import_model(original, features={"colour": categories, "count": None})
            assert_same_answers(model, original, codes, frame)
    bare = np.vstack([codes, [[99, 1], [-1, 1]]])
    assert_same_answers(
        pltree.import_model(light, features=["a", "b"]), light, bare, pl.DataFrame(bare, ["a", "b"])
    )
    with pytest.raises(pltree.OptionError, match="does not say which categories 'x0' has"):
        pltree.import_model(boosted)
    with pytest.raises(pltree.OptionError, match=r"tests the code . of 'a', which has only 1 categories"):
        pltree.import_model(light, features={"a": ["z"], "b": None})
    for features in ["a"], ["a", "a"], "ab", {"a": ["z", "z"], "b": None}:
        with pytest.raises(pltree.OptionError, match=r"features.* must be"):
            pltree.import_model(light, features=features)


def test_categories_that_the_original_has_not_kept_must_be_given():
    rows, targets = drawn(0)
    rows = rows[["colour", "count"]].assign(colour=rows["colour"].cat.rename_categories({"z": "zé"}))
    given = {"colour": rows["colour"].cat.categories, "count": None}
    ordered = rows.assign(colour=rows["colour"].cat.as_ordered())
    for original, own in (xgboost.XGBRegressor(**XGB), rows), (lightgbm.LGBMRegressor(**LIGHT), ordered):
        original.fit(own, targets["amount"])
        with pytest.raises(pltree.OptionError, match="give features= as a dict"):
            pltree.import_model(original)
        assert_same_answers(pltree.import_model(original, features=given), original, own)


def test_a_model_of_single_leaves_is_imported():
    rows = pd.DataFrame({"x": [1.0] * 30})
    for original in (
        lightgbm.LGBMRegressor(**LIGHT),
        xgboost.XGBRegressor(**XGB),
        tree.DecisionTreeRegressor(),
    ):
        assert_same_answers(pltree.import_model(original.fit(rows, np.arange(30))), original, rows)


@pytest.mark.parametrize(
    "original, target, cause",
    [
        (lightgbm.LGBMRegressor(**LIGHT, linear_tree=True), "amount", "linear_tree"),
        (lightgbm.LGBMRegressor(**LIGHT, zero_as_missing=True), "amount", "zero_as_missing"),
        (lightgbm.LGBMRegressor(**LIGHT, reg_sqrt=True), "amount", "signed_square"),
        (lightgbm.LGBMClassifier(**LIGHT, objective="multiclassova"), "codes", "multiclass_ova"),
        (xgboost.XGBRegressor(n_estimators=2, booster="gblinear"), "amount", "gblinear"),
        (xgboost.XGBRegressor(**XGB, missing=0), "amount", "missing=0"),
        (xgboost.XGBRegressor(**XGB, objective="reg:logistic"), "pair", "sigmoid"),
        (xgboost.XGBRegressor(**XGB, objective="binary:logistic"), "pair", "sigmoid"),
        (lightgbm.LGBMRegressor(**LIGHT, objective="binary"), "pair", "sigmoid"),
        (
            xgboost.XGBRegressor(**XGB, objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]),
            "amount",
            "targets",
        ),
        (xgboost.XGBClassifier(**XGB, multi_strategy="multi_output_tree"), "codes", "each class"),
        (ensemble.IsolationForest(n_estimators=2), "amount", "IsolationForest"),
        (ensemble.GradientBoostingRegressor(**FEW, init=LinearRegression()), "amount", "init"),
        (LinearRegression(), "amount", "LinearRegression"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(original, target, cause):
    rows, targets = drawn(0)
    with pytest.raises(pltree.OptionError, match=cause):
        pltree.import_model(original.fit(rows[NUMBERS[:3]], targets[target]))


def test_what_is_no_fitted_model_is_refused():
    with pytest.raises(pltree.OptionError, match="has not been fitted"):
        pltree.import_model(xgboost.XGBRegressor())
    with pytest.raises(pltree.OptionError, match="one class"):
        pltree.import_model(tree.DecisionTreeClassifier().fit([[0], [1]], [0, 0]))
    with pytest.raises(pltree.OptionError, match="not a float"):
        pltree.import_model(math.pi)


def test_a_large_threshold_is_shown_whole():
    seconds = 1_700_000_000.0 + np.arange(200)
    original = lightgbm.LGBMRegressor(n_estimators=1, max_depth=1, verbose=-1)
    model = pltree.import_model(original.fit(seconds[:, None], seconds > seconds[104]))
    assert "Column_0 <= 1700000104.5" in str(model.members[0])


@pytest.mark.parametrize("ordered", [False, True])
def test_lightgbms_categories_never_go_to_the_wrong_column(ordered):
    row = np.arange(200)
    rows = pd.DataFrame({"code": row % 4, "grade": pd.Categorical(row % 5 + 1, ordered=ordered)})
    declared = {} if ordered else {"categorical_feature": ["code"]}
    original = lightgbm.LGBMRegressor(**LIGHT).fit(rows, row % 5 * 10 + row % 2 * 15, **declared)
    for features in None, {"code": None, "grade": None}:
        with pytest.raises(pltree.OptionError, match="numbers of categories: 5"):
            pltree.import_model(original, features=features)
    model = pltree.import_model(original, features={"code": None, "grade": range(1, 6)})
    assert_same_answers(model, original, rows, pl.DataFrame(rows.to_dict("list")))


def test_a_flag_beside_categories_of_pandas_leaves_no_doubt():
    row = np.arange(60)
    columns = {"flag": row % 2, "month": pd.Categorical(row % 12 + 1), "sex": pd.Categorical([*"ffm"] * 20)}
    original = lightgbm.LGBMRegressor(**LIGHT).fit(rows := pd.DataFrame(columns), row % 12)
    assert_same_answers(pltree.import_model(original), original, rows, pl.DataFrame(rows.to_dict("list")))


def test_booleans_and_intervals_as_categories():
    rows = pd.DataFrame({"flag": [True, False] * 20})
    amount, histogram = rows["flag"] * 9.0, ensemble.HistGradientBoostingRegressor(**HISTOGRAM)
    for original in (
        lightgbm.LGBMRegressor(**LIGHT).fit(rows, amount, categorical_feature=["flag"]),
        histogram.fit(rows.astype("category"), amount),
    ):
        model, frame = pltree.import_model(original), pl.from_pandas(rows)
        assert_same_answers(model, original, rows)
        assert_allclose([model.predict_row(row) for row in frame.to_dicts()], original.predict(rows))
        assert_allclose(in_duckdb(frame, model.to_sql()), original.predict(rows))
    bands = pd.DataFrame({"band": pd.cut(np.arange(40), [-1, 9, 19, 39])})
    model = pltree.import_model(histogram.fit(bands, np.arange(40)))
    assert_allclose(model.transform(bands)["prediction"], histogram.predict(bands))


def test_an_imported_model_can_be_grown_on():
    rows = pl.DataFrame({"x0": np.arange(40.0), "target": np.arange(40.0) // 10})
    given = rows["x0"].to_numpy()[:, None], rows["target"].to_numpy()
    stump = pltree.import_model(tree.DecisionTreeRegressor(max_depth=1).fit(*given))
    assert pltree.CARTRegressor().fit(rows, "target", start=stump).evaluate(rows).rmse == 0
    assert stump.split(1, rows, "x0").n_leaves == 3
    start = pltree.import_model(lightgbm.LGBMRegressor(**LIGHT).fit(*given), features=["x0"])
    longer = pltree.GradientBoostingRegressor(n_estimators=2).fit(rows, "target", start=start)
    assert rows.select(longer.head(4).predict()).equals(rows.select(start.predict()))
    assert longer.evaluate(rows).rmse < start.evaluate(rows).rmse


def test_trees_of_xgboost_claim_no_rows_in_an_ensemble_that_was_grown_on():
    rows = pl.DataFrame({"x0": np.arange(40.0), "target": np.arange(40.0) // 10})
    original = xgboost.XGBRegressor(n_estimators=1, max_depth=1, n_jobs=1)
    start = pltree.import_model(original.fit(rows["x0"].to_numpy()[:, None], rows["target"].to_numpy()))
    longer = pltree.GradientBoostingRegressor(n_estimators=1, max_depth=1).fit(rows, "target", start=start)
    assert str(longer).endswith("0) 2 leaves, depth 1\n1) 2 leaves, depth 1, 40 rows")
    assert "w=40" in str(longer.members[0]) and "weight 40" in longer.members[0].to_svg()
