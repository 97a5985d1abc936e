"""A label that Unicode spells in two forms is one label."""

from functools import cache

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from pltree.sklearn import TreeClassifier
from tests.support.all_learners import EVERY_KIND, nodes_of, predictions
from tests.support.datasets import ROOT
from tests.support.elsewhere import in_onnxruntime

COMPOSED, DECOMPOSED, MIXED = "vi\u1ec7t", "vie\u0323\u0302t", "vi\u00ea\u0323t"
LEARNERS = EVERY_KIND | {"ID3": pltree.ID3(), "CHAID": pltree.CHAID(min_samples_split=2, min_samples_leaf=1)}


def rows(*forms, dtype=pl.String):
    """The label is the rarer one, so that rows which are not matched go elsewhere."""
    labels = [*forms * (12 // len(forms)), *["other"] * 20]
    return pl.DataFrame({"x": labels, "y": labels}).cast(dtype)


@cache
def fitted(kind, *forms):
    return LEARNERS[kind].fit(rows(*forms), "y")


@pytest.mark.parametrize("kind", LEARNERS)
def test_two_forms_give_the_model_of_one(kind):
    assert str(fitted(kind, DECOMPOSED, COMPOSED)) == str(fitted(kind, COMPOSED))


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum([DECOMPOSED, "other", COMPOSED]), pl.Binary])
def test_in_every_type_of_text(dtype):
    both = rows(DECOMPOSED, COMPOSED, dtype=dtype)
    tree = pltree.CART().fit(both, "y")
    assert predictions(tree, both) == rows(COMPOSED)["y"].to_list()
    assert tree.evaluate(both).accuracy == 1


def test_the_forms_may_lie_in_different_files_and_folds(tmp_path):
    for index, form in enumerate([DECOMPOSED, COMPOSED]):
        rows(form).write_parquet(tmp_path / f"{index}.parquet")
    assert pltree.fit(tmp_path, "y", max_depth=1).classes == ["other", COMPOSED]
    assert pltree.fit_pruned(pltree.C45(), tmp_path, "y", folds=2).tree.evaluate(tmp_path).accuracy == 1


def test_a_label_in_neither_form_stands_for_both():
    every = rows(COMPOSED, MIXED, DECOMPOSED)
    assert predictions(pltree.CART().fit(every, "y"), every) == rows(MIXED)["y"].to_list()


@pytest.mark.parametrize(
    ("kind", "known", "other"),
    [
        *((kind, COMPOSED, DECOMPOSED) for kind in LEARNERS),
        *((kind, DECOMPOSED, COMPOSED) for kind in ("CART", "rules", "forest")),
    ],
)
def test_a_model_keeps_the_datas_form_and_takes_the_other(kind, known, other):
    model, new, module = fitted(kind, known), rows(other), {}
    assert predictions(model, new) == rows(known)["y"].to_list()
    assert model.evaluate(new, positive=other).accuracy == 1
    exec(model.to_python(), module)
    assert model.predict_row({"x": other}) == module["predict"]({"x": other}) == known
    assert in_onnxruntime(model.to_onnx(), new.head(1))[0] == [known]


def test_a_tree_takes_the_other_form_in_all_that_it_does():
    known, new = rows(COMPOSED), rows(DECOMPOSED)
    tree = pltree.CART().fit(known, "y")
    assert_frame_equal(tree.contributions(new), tree.contributions(known))
    assert_frame_equal(tree.node_stats(new), tree.node_stats(known))
    assert [new.filter(tree.node_filter(n)).height for n in range(3)] == nodes_of(tree)["n_rows"].to_list()
    assert tree.refit(new).nodes == tree.refit(known).nodes
    for at in None, [COMPOSED]:
        assert tree.split(0, new, "x", at=at).nodes == tree.split(0, known, "x", at=at).nodes


def test_the_wrapper_has_one_class_for_both():
    both = rows(DECOMPOSED, COMPOSED)
    estimator = TreeClassifier().fit(both.drop("y"), both["y"])
    assert estimator.classes_.tolist() == ["other", COMPOSED]
    assert estimator.score(both.drop("y"), both["y"]) == 1


@pytest.mark.parametrize("name", ["tree", "boosted_rules", "forest"])
def test_a_saved_model_that_knows_both_forms_keeps_them_apart(name):
    folder = ROOT / "tests" / "saved" / "both_forms"
    model, expected = pltree.load(folder / f"{name}.parquet"), pl.read_parquet(folder / "expected.parquet")
    by_row = [model.predict_proba_row(row)["a"] for row in expected.to_dicts()]
    assert expected.select(model.predict_proba("a"))["proba"].to_list() == pytest.approx(list(expected[name]))
    assert by_row == pytest.approx(list(expected[name]))


@pytest.mark.parametrize("labels", [["m\u00b2", "m2"], ["d\u2019Azur", "d'Azur"], ["a\u2013b", "a-b"]])
def test_characters_that_only_look_alike_stay_apart_with_a_warning(labels):
    with pytest.warns(pltree.PltreeWarning, match="look alike"):
        assert pltree.CART().fit(pl.DataFrame({"x": labels, "y": [0, 1]}), "y").n_leaves == 2


def test_growth_goes_on_in_either_form():
    growing = pltree.ID5R().start("y")
    for batch in rows(DECOMPOSED, COMPOSED), rows(DECOMPOSED):
        growing.update(batch)
    assert str(growing.tree) == str(pltree.ID5R().fit(pl.concat([rows(COMPOSED)] * 2), "y"))
    start = pltree.CART().fit(rows(COMPOSED), "y")
    assert pltree.CART().fit(rows(DECOMPOSED), "y", start=start).nodes == start.nodes
