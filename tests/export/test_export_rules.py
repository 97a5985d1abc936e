"""Rules and the nested dict, against cases worked by hand."""

import json
from datetime import date
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from pltree.dataset.feature import Feature
from pltree.errors import LimitError, OptionError
from pltree.export.nested import MAX_DEPTH, to_dict
from pltree.export.rules import node_filter, rules
from tests.oracles.rule_reader import rows_matching
from tests.support.datasets import DATA
from tests.support.export_trees import as_regression, build, categories, chain, cut, fan, fit

AGE, COLOUR = Feature("age", pl.Float64(), False), Feature("c", pl.String(), True)


def texts(model):
    return rules(model)["rule"].to_list()


def test_conditions_on_one_feature_are_merged():
    root = cut("age", "30.0", ["a"], cut("age", "45.0", ["b", "b", "b", "a"], ["a"] * 3), missing="left")
    assert_frame_equal(
        rules(build(root, [AGE])),
        pl.DataFrame(
            {
                "leaf_id": [1, 3, 4],
                "rule": ["age <= 30 or missing", "30 < age <= 45", "age > 45"],
                "prediction": ["a", "b", "a"],
                "n_rows": [1, 4, 3],
                "support": [1 / 8, 4 / 8, 3 / 8],
                "confidence": [1, 0.75, 1],
                "otherwise": [False] * 3,
            },
            strict=False,
        ),
    )


def test_the_textbook_loan_tree():
    model = fit("ID3", pl.read_parquet(DATA / "loan.parquet"), "approved")
    assert to_dict(model) == {"owns_house": {"no": {"has_job": {"no": "no", "yes": "yes"}}, "yes": "yes"}}
    assert rules(model).select("rule", "prediction", "otherwise").rows() == [
        ("owns_house not in {no, yes} or missing", "yes", True),
        ("owns_house = no and (has_job not in {no, yes} or missing)", "no", True),
        ("owns_house = yes", "yes", False),
        ("owns_house = no and has_job = no", "no", False),
        ("owns_house = no and has_job = yes", "yes", False),
    ]


def test_an_unseen_category_goes_with_missing_values_in_cart():
    root = (
        "c",
        [({"categories": ["blue"]}, ["b"]), ({"categories": ["red"], "takes_missing": True}, ["a"] * 2)],
    )
    model = build(root, [COLOUR])
    assert texts(model) == ["c = blue", "c != blue or missing"]
    assert to_dict(model) == {"c": {"c = blue": "b", "c != blue or missing": "a"}}


def test_no_otherwise_rule_where_no_value_can_stop():
    inner = cut("age", "9.0", ["a"], ["b"], missing=None)
    model = build(cut("age", "20.0", inner, ["a"], missing=None), [AGE], "stop")
    assert texts(model) == ["age is missing", "age > 20", "age <= 9", "9 < age <= 20"]


def test_a_blend_of_subtrees_has_no_one_prediction_and_an_empty_leaf_has_its_parents():
    inner = categories("c", red=["a", "a", "a"], blue=["b"], green=[])
    table = rules(build(cut("age", "5.0", inner, ["b"], missing=None), [AGE, COLOUR], "blend"))
    assert table["prediction"].to_list() == [None, "a", "b", "a", "b", "a"]
    assert table["confidence"].to_list() == [None, 0.75, 1, 1, 1, 0.75]


@pytest.mark.parametrize(
    ("dtype", "bound", "shown"),
    [
        (pl.Float64(), "0.12345675", "0.12345675"),
        (pl.Float64(), "-inf", "-inf"),
        (pl.Float32(), "0.15000000223517418", "0.15000000223517418"),
        (pl.Int64(), "9007199254740992.5", "9007199254740992.5"),
        (pl.Date(), "19781.5", "2024-02-28"),
        (pl.Datetime("ms"), "1700000000500", "2023-11-14 22:13:20.500"),
        (pl.Decimal(6, 2), "19.985", "19.985"),
    ],
)
def test_cuts_are_exact_and_in_the_columns_own_type(dtype, bound, shown):
    model = build(cut("x", bound, ["a"], ["b"]), [Feature("x", dtype, False)])
    assert texts(model) == [f"x <= {shown}", f"x > {shown} or missing"]
    assert list(to_dict(model)["x"]) == texts(model)


def test_booleans_say_true_and_false():
    model = fit("CART", pl.DataFrame({"x": [True, False, None], "y": [True, False, False]}))
    assert set(rules(model).select("rule", "prediction").rows()) == {
        ("x = true", True),
        ("x = false or missing", False),
    }
    assert sorted(to_dict(model)["x"].values()) == [False, True]


def test_labels_that_look_like_syntax_or_like_missing_stay_apart():
    def tree(*labels):
        branches = [({"categories": [label]}, [i]) for i, label in enumerate(labels)]
        return build(("c", [*branches, ({"categories": [], "takes_missing": True}, [9])]), [COLOUR], "stop")

    model = tree("a,b", "it's", "?", "", "null")
    assert texts(model)[1:] == ["c = 'a,b'", 'c = "it\'s"', "c = '?'", "c = ''", "c = null", "c is missing"]
    assert to_dict(model) == {"c": {"a,b": 0, "it's": 1, "?": 2, "": 3, "null": 4, "(missing)": 9}}
    assert to_dict(tree("(missing)")) == {"c": {"c = '(missing)'": 0, "c is missing": 9}}


def test_one_leaf():
    model = build(["a", "a", "b"], [AGE])
    assert rules(model).select("rule", "support", "confidence").rows() == [("true", 1, 2 / 3)]
    assert to_dict(model) == "a"
    assert pl.DataFrame({"age": [1.0, None]}).filter(node_filter(model, 0)).height == 2


def test_regression_rules_have_no_confidence():
    model = as_regression(build(cut("age", "1.5", [0.25], [7.0]), [AGE]))
    assert rules(model).select("prediction", "confidence").rows() == [(0.25, None), (7.0, None)]


@pytest.mark.parametrize(("label", "text"), [(date(2024, 2, 29), "2024-02-29"), (Decimal("1.50"), "1.50")])
def test_the_dict_is_ready_for_json(label, text):
    assert json.dumps(to_dict(build([label], [AGE]))) == f'"{text}"'


def test_a_chain_deeper_than_the_recursion_limit():
    model = chain(1200)
    assert texts(model)[-2:] == ["1198.5 < x <= 1199.5", "x > 1199.5 or missing"]
    assert pl.select(x=pl.int_range(1201)).filter(node_filter(model, 2399))["x"].to_list() == [1199]
    with pytest.raises(LimitError, match=r"at most 200 deep.*1,200"):
        to_dict(model)


def test_the_deepest_dict_survives_json():
    nested = to_dict(chain(MAX_DEPTH))
    assert json.loads(json.dumps(nested, indent=1)) == nested


def test_8000_branches():
    model = fan(8000)
    assert rules(model).row(-1)[:3] == (8000, "c = v7999", "b")
    assert len(to_dict(model)["c"]) == 8000


@pytest.mark.parametrize("node_id", [-1, 3, 1.0, "1", None, True])
def test_node_filter_refuses_an_id_that_is_not_a_node(node_id):
    with pytest.raises(OptionError, match="from 0 to 2"):
        node_filter(chain(1), node_id)


def test_a_float32_cut_and_its_neighbours_match_the_rule_of_their_leaf():
    model = fit("CART", pl.DataFrame({"x": pl.Series([0.1, 0.2], dtype=pl.Float32), "y": ["a", "b"]}))
    rows = pl.DataFrame({"x": pl.Series([0.14999999, 0.15, 0.15000002], dtype=pl.Float32)})
    assert rows.select(pltree.Tree(model).predict()).to_series().to_list() == ["a", "b", "b"]
    assert [rows_matching(rule, rows) for rule in texts(model)] == [[True, False, False], [False, True, True]]


@pytest.mark.parametrize(
    ("learner", "y"),
    [
        ("CART", pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"]))),
        ("CART", pl.Series([1, 2**100], dtype=pl.Int128)),
        ("CARTRegressor", pl.Series([0.1, 0.2], dtype=pl.Float32)),
        ("CARTRegressor", pl.Series([1, 2])),
    ],
    ids=lambda y: str(getattr(y, "dtype", y)),
)
def test_rules_predict_in_the_type_that_predict_does_whatever_the_target_is_called(learner, y):
    rows = pl.DataFrame({"x": [1, 2], "*": y})
    model = fit(learner, rows, "*")
    assert_frame_equal(
        rules(model).select("prediction"), rows.select(pltree.Tree(model).predict()), check_exact=True
    )
