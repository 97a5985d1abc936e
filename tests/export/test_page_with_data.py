"""The page with new data beside the training rows, against figures that are worked out without pltree."""

import polars as pl
import pytest
from sklearn import metrics

import pltree
from pltree import cli
from tests.export.pages import column, is_in_sight
from tests.support.export_trees import AWKWARD_CLASSES

# The tree cuts x at 1.5 and at 2.5. Leaves 1, 3 and 4 have 0 of 5, 3 of 4 and 0 of 1 rows in class b.
TRAINING = pl.DataFrame({"x": [1] * 5 + [2] * 4 + [3], "y": list("aaaaabbbaa")})
NEW = pl.DataFrame({"x": [1, 1, 1, 1, 2, 2], "y": list("aaabba"), "w": [1, 1, 1, 3, 3, 1]})


@pytest.fixture(scope="module")
def tree():
    return pltree.CART().fit(TRAINING, "y")


def scores(page):
    texts = page.locator("#scores span:has(b)").all_text_contents()
    return {
        name: float(value.rstrip("%").replace(",", ""))
        for name, _, value in (text.rpartition(" ") for text in texts)
    }


def in_outline(page, name):
    return page.locator(f".row .{name}").all_text_contents()


def test_each_node_has_its_size_and_rate_in_the_outline_the_panel_and_the_table(tree, visit):
    page = visit(tree.to_html(NEW), at="#node=1")
    assert in_outline(page, "size") == ["10", "5", "5", "4", "1"]
    assert in_outline(page, "new-size") == ["6", "4", "2", "2", "0"]
    assert in_outline(page, "value") == ["30%", "0%", "60%", "75%", "0%"]
    assert in_outline(page, "new-value") == ["33.3%", "25%", "50%", "50%", "–"]  # noqa: RUF001
    paired = page.locator("dd.paired").all_text_contents()
    assert paired == ["Training", "New data", "5", "4", "50%", "66.7%", "0%", "25%"]
    page.click("#show-leaves")
    page.select_option("#rate-of", label="a")
    page.click("th.new-value button")
    assert (column(page, "id"), column(page, "new-value")[:2]) == (["1", "3", "4"], ["75%", "50%"])


def test_weights_and_another_target_count_in_the_scores_and_the_rates(tree, visit):
    page = visit(tree.to_html(NEW.rename({"y": "z"}), positive="b", target="z", weight=pl.col("w") * 2))
    assert in_outline(page, "new-value")[:4] == ["60%", "50%", "75%", "75%"]
    actual, chance, weights = NEW["y"] == "b", [0, 0, 0, 0, 0.75, 0.75], {"sample_weight": NEW["w"]}
    expected = {
        "Accuracy": 60,
        "Log loss": metrics.log_loss(actual, chance, **weights),
        "AUC": metrics.roc_auc_score(actual, chance, **weights),
        "KS": 3 / 6 - 1 / 4,
        "Average precision": metrics.average_precision_score(actual, chance, **weights),
        "Brier score": metrics.brier_score_loss(actual, chance, **weights),
    }
    assert scores(page) == pytest.approx(expected, rel=1e-3)
    assert page.inner_text("#scores").startswith("On 6 new rows, weighted:")


def test_regression_has_means_and_errors(visit):
    tree = pltree.CARTRegressor().fit(pl.DataFrame({"x": [1, 2], "y": [10.0, 20.0]}), "y")
    page = visit(tree.to_html(pl.DataFrame({"x": [0, 1, 5], "y": [11.0, 14.0, 23.0]}).lazy()))
    assert (in_outline(page, "value"), in_outline(page, "new-value")) == (
        ["15", "10", "20"],
        ["16", "12.5", "23"],
    )
    assert scores(page) == pytest.approx({"RMSE": (26 / 3) ** 0.5, "MAE": 8 / 3, "R²": 1 - 26 / 78}, rel=1e-3)


def test_divided_rows_count_in_part_and_an_unseen_class_counts_against_the_rate(visit):
    tree = pltree.C45().fit(pl.DataFrame({"c": list("ppppppqq"), "y": list("aaaaaabb")}), "y")
    page = visit(tree.to_html(pl.DataFrame({"c": ["p", "q", None], "y": ["a", "other", "b"]})))
    assert in_outline(page, "new-size") == ["3", "1.8", "1.2"]
    assert in_outline(page, "new-value") == ["33.3%", "42.9%", "20%"]


def test_many_classes_have_the_rate_of_the_prediction_and_their_text_stays_text(visit):
    labels = [*AWKWARD_CLASSES, *"stuv"]
    rows = pl.DataFrame({"x": range(len(labels)), "y": labels})
    tree, new = pltree.ID3().fit(rows, "y"), pl.concat([rows, rows.with_columns(y=pl.lit("R&D"))])
    page = visit(tree.to_html(new), at="#leaves")
    expected = {label: "100%" if label == "R&D" else "50%" for label in labels}
    assert dict(zip(column(page, "verdict"), column(page, "new-value"), strict=True)) == expected
    page = visit(tree.to_html(new, positive="<img src=x>"), "other.html")
    assert "For <img src=x>:" in page.inner_text("#scores") and page.locator("img").count() == 0


def test_data_of_one_class_has_no_auc_and_fits_a_narrow_window(tree, visit):
    page = visit(tree.to_html(NEW.filter(y="a")))
    assert list(scores(page)) == ["Accuracy", "Log loss", "Brier score"]
    page.set_viewport_size({"width": 320, "height": 900})
    for tab, part in ("#show-tree", "#node-1 .new-size"), ("#show-leaves", "td.new-size"):
        page.click(tab)
        assert is_in_sight(page, part) and page.evaluate("document.documentElement.scrollWidth") <= 320


@pytest.mark.parametrize(
    "learner, target", [(pltree.CART, "y"), (pltree.C45, "y"), (pltree.CARTRegressor, "w")]
)
def test_a_stream_that_can_be_read_only_once_gives_the_same_page(learner, target):
    tree = learner().fit(pl.concat([NEW] * 3), target, features=["x"])
    new = pl.concat([NEW, NEW.with_columns(x=None)], rechunk=True)
    assert tree.to_html(new.to_arrow().to_reader()) == tree.to_html(new)


def test_options_that_need_data_and_data_that_lacks_the_target_are_refused(tree):
    with pytest.raises(pltree.OptionError, match="need data"):
        tree.to_html(weight="w")
    with pytest.raises(pltree.SchemaError, match="'y'"):
        tree.to_html(NEW.drop("y"))


def test_the_command_line_takes_the_data_for_html_alone(tree, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tree.save("tree.parquet")
    NEW.write_csv("new.csv")
    assert cli.main(["export", "tree.parquet", "-f", "html", "--weight", "w", "new.csv"]) == 0
    assert capsys.readouterr().out.strip() == tree.to_html(NEW, weight="w").strip()
    for words, cause in [
        (["-f", "svg", "new.csv"], "DATA goes with"),
        (["-f", "html", "--weight", "w"], "DATA"),
    ]:
        assert cli.main(["export", "tree.parquet", *words]) != 0
        assert cause in capsys.readouterr().err
