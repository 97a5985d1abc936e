"""Shrinkage, and that whatever reads a tree takes its stored answers and not its counts."""

import math

import duckdb
import polars as pl
import pytest

import pltree
from tests.support.all_learners import LEARNERS, fit, nodes_of, predictions, reloaded
from tests.support.comparing import mixed_table

# The root has 8 b in 10 rows. At strength 30 its trust is 1/4, so the pure a leaf gives b 0.8 - 0.8 / 4.
ROWS = pl.DataFrame({"x": [0] * 2 + [1] * 8, "y": list("aabbbbbbbb")})
ENDS = pl.DataFrame({"x": [0, 1]})


def by_definition(tree, strength):
    """Each node's answer, as a dict by class or under None."""
    nodes, own, answers = nodes_of(tree).to_dicts(), [], []
    for node in nodes:
        parent = node["parent_id"]
        if tree.classes is None:
            own.append({None: node["mean"]})
        elif node["weight"]:
            weights = {count["label"]: count["weight"] for count in node["class_counts"]}
            own.append({label: weights.get(label, 0) / node["weight"] for label in tree.classes})
        else:
            own.append(own[parent])
        if parent is None:
            answers.append(own[0])
        else:
            damping = 1 + strength / nodes[parent]["n_rows"]
            answers.append({k: answers[parent][k] + (own[-1][k] - own[parent][k]) / damping for k in own[0]})
    return answers


@pytest.mark.parametrize("name", LEARNERS)
def test_answers_follow_the_definition_and_counts_stay(name, tmp_path):
    tree = fit(name, mixed_table(80), "grade", features=["count", "level", "flag"], weight="w")
    shrunk = reloaded(tree.shrink(3).shrink(12.5), tmp_path)
    for node, expected in zip(nodes_of(shrunk).to_dicts(), by_definition(tree, 12.5), strict=True):
        if tree.classes is None:
            assert node["prediction"] == pytest.approx(expected[None])
        else:
            assert {each["label"]: each["probability"] for each in node["proba"]} == pytest.approx(expected)
            assert expected[node["prediction"]] == pytest.approx(max(expected.values()))
    assert nodes_of(shrunk).drop("prediction", "proba").equals(nodes_of(tree).drop("prediction", "proba"))
    assert shrunk.shrink(0).nodes.equals(tree.nodes)


def test_everything_uses_the_stored_answer():
    tree = pltree.CART().fit(ROWS, "y").shrink(30)
    assert predictions(tree, ENDS) == ["b", "b"]
    assert ENDS.select(tree.predict_proba().struct["b"])["b"].to_list() == pytest.approx([0.6, 0.85])
    assert tree.rules()["confidence"].to_list() == pytest.approx([0.6, 0.85])
    sql = tree.to_sql(output="proba", label="b")
    assert [float(row[0]) for row in duckdb.sql(f"SELECT {sql} FROM ENDS").fetchall()] == pytest.approx(
        [0.6, 0.85]
    )
    assert set(tree.to_dict()["x"].values()) == {"b"}
    assert tree.evaluate(ROWS).log_loss == pytest.approx(-0.2 * math.log(0.4) - 0.8 * math.log(0.85))
    assert "b (60.0%) *" in str(tree)
    assert "strength 30" in str(tree)
    for picture in tree.to_svg(), tree.to_dot(), tree.to_html():
        assert "60%" in picture
        assert "85%" in picture


def test_a_mean_is_shrunk_and_kept():
    tree = pltree.CARTRegressor().fit(ROWS.with_columns(y=pl.col("x") * 10.0), "y").shrink(30)
    assert nodes_of(tree)["mean"].to_list() == pytest.approx([8, 0, 10])
    assert predictions(tree, ENDS) == tree.rules()["prediction"].to_list() == pytest.approx([6, 8.5])


def test_pruning_and_shrinking_may_come_in_either_order():
    tree, shallow = pltree.CART().fit(mixed_table(80), "y", features="real"), pl.col("depth") >= 2
    assert (
        tree.shrink(5).prune(shallow).nodes.equals(tree.prune(shallow).shrink(5).nodes, check_metadata=True)
    )


@pytest.mark.parametrize("strength", [-1, math.nan, math.inf, "5", None, True])
def test_a_bad_strength_is_refused(strength):
    with pytest.raises(pltree.OptionError, match="strength"):
        pltree.CART().fit(ROWS, "y").shrink(strength)
