"""DOT through Graphviz, SVG as XML, and the SVG in a real browser."""

import random
import string
import subprocess
from itertools import combinations, pairwise
from xml.etree import ElementTree

import polars as pl
import pytest

import pltree
from pltree.dataset.feature import Feature
from pltree.errors import OptionError
from pltree.export.pictures.svg import notebook_svg
from pltree.model.nodes import NodeTable
from tests.support.databases import find_program
from tests.support.datasets import DATA, ROOT
from tests.support.export_trees import (
    AWKWARD_CLASSES,
    AWKWARD_NAMES,
    as_regression,
    awkward,
    balanced,
    build,
    categories,
    chain,
    cut,
    drawn,
    fan,
    fit,
    fitted_case,
)

SVG = "{http://www.w3.org/2000/svg}"
X = Feature("x", pl.Float64(), False)


def penguins():
    return fit("CART", pl.read_parquet(DATA / "penguins.parquet"), "species", max_depth=3)


def to_svg(model, **options):
    return drawn(model, "svg", **options)


def through_graphviz(model, **options):
    source = drawn(model, "dot", **options).encode()
    done = subprocess.run([find_program("dot"), "-Tsvg"], input=source, capture_output=True, check=True)
    return done.stdout.decode()


def texts(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).iter(f"{SVG}text")]


pictures = pytest.mark.parametrize("draw", [to_svg, through_graphviz])


@pictures
def test_names_and_labels_appear_as_written(draw):
    assert {*AWKWARD_CLASSES, *AWKWARD_NAMES} <= set(texts(draw(awkward())))


@pictures
def test_what_the_boxes_say(draw):
    said = set(texts(draw(build(cut("x", "2.5", ["a"] * 3 + ["b"], ["b"] * 2996), [X]))))
    assert {"x", "99.9% of 3,000 rows", "≤ 2.5", "75% of 4 rows", "> 2.5", "100% of 2,996 rows"} <= said


@pictures
def test_large_numbers_stay_apart(draw):
    root = cut("x", "9007199254740992.5", [1e9], [1e9 + 0.5])
    said = set(texts(draw(as_regression(build(root, [Feature("x", pl.Int64(), False)])))))
    assert {"≤ 9007199254740992.5", "1,000,000,000", "1,000,000,000.5"} <= said


@pictures
def test_one_leaf_with_an_unprintable_label(draw):
    assert "a\\x00\\n" in texts(draw(build(["a\0\n"], [X])))


@pictures
def test_max_depth_folds_the_rest(draw):
    assert texts(draw(balanced(4), max_depth=1)).count("+ 8 leaves") == 2
    for bad in (-1, 1.5, "2", True):
        with pytest.raises(OptionError, match="max_depth"):
            draw(chain(1), max_depth=bad)


@pytest.mark.parametrize("learner", ["CART", "CARTRegressor", "ID3", "C45", "CHAID"])
def test_a_tree_of_each_kind_of_split_is_drawn_whole(learner):
    model, _ = fitted_case(learner, 4)
    assert (
        len(ElementTree.fromstring(to_svg(model)).findall(f"{SVG}g[@data-node]"))
        == (model.nodes["weight"] > 0).sum()
    )
    assert through_graphviz(model).count('class="node"') == model.nodes.height


def test_a_branch_that_is_cut_short_still_says_that_it_takes_missing_values():
    rows = pl.DataFrame(
        {"c": [None, *(f"a-long-name-for-level-{k}" for k in range(7))], "y": list("aaaaaaab")}
    )
    said = texts(to_svg(fit("CART", rows)))
    at = said.index("or missing")
    assert said[at - 1] == f"and {6 - ''.join(said[:at]).count('a-long')} more"


def test_colours_do_not_run_out():
    labels = list(string.ascii_letters)
    model = build(
        categories("c", **{label: [label] for label in labels}), [Feature("c", pl.String(), True)], "stop"
    )
    leaves = ElementTree.fromstring(to_svg(model)).findall(f"{SVG}g[@data-node]")[1:]
    assert len({leaf.find(f"{SVG}rect").get("stroke") for leaf in leaves}) == len(labels)


@pytest.mark.parametrize(
    ("make", "size", "in_notebook"), [(chain, 1200, 9), (fan, 1000, 1), (balanced, 3, 15)]
)
def test_any_shape_is_drawn_and_a_notebook_gets_the_top(make, size, in_notebook):
    model = make(size)
    assert len(ElementTree.fromstring(to_svg(model)).findall(f"{SVG}g[@data-node]")) == model.nodes.height
    assert drawn(model, "dot").count(" -> ") == model.nodes.height - 1
    assert len(ElementTree.fromstring(notebook_svg(model)).findall(f"{SVG}g[@data-node]")) == in_notebook


def test_the_picture_in_the_docs_is_current():
    assert (ROOT / "docs" / "penguins.svg").read_text(encoding="utf-8") == to_svg(penguins())


def fills(svg):
    """The red, green and blue of each node's box."""
    groups = ElementTree.fromstring(svg).findall(f"{SVG}g[@data-node]")
    return [tuple(bytes.fromhex(group.find(f"{SVG}rect").get("fill")[1:])) for group in groups]


def by_rate(*hits, rows=1000):
    leaves = {f"v{i}": ["yes"] * n + ["no"] * (rows - n) for i, n in enumerate(hits)}
    return build(categories("c", **leaves), [Feature("c", pl.String(), True)], "stop")


@pictures
def test_nodes_show_the_rate_of_the_positive_class_and_a_legend_explains_it(draw):
    said = set(texts(draw(by_rate(2, 38), positive="yes")))
    assert {"Rate of yes", "2% overall", "2%", "0.2%", "3.8%", "1,000 rows", "50% of all"} <= said
    assert "no" not in said


def test_a_rate_is_that_of_the_rows_whatever_the_class_weights_and_shrinkage():
    rows = pl.DataFrame({"x": [1] * 16 + [2] * 4, "y": ["no"] * 19 + ["yes"]})
    tree = pltree.CART(class_weight="balanced").fit(rows, "y").shrink(5)
    said = texts(to_svg(tree._model, positive="yes"))
    assert {"5% overall", "0%", "25%"} <= set(said) and said[0].endswith("depth 1")
    assert texts(to_svg(tree._model))[0].endswith("weighted · shrunk")


def test_a_poisson_tree_gives_no_deviance_as_a_standard_deviation():
    rows = pl.DataFrame({"x": [1, 2], "y": [1, 5]})
    assert "sd 2" in to_svg(fit("CARTRegressor", rows))
    assert "sd " not in to_svg(fit("CARTRegressor", rows, criterion="poisson"))


def test_rates_of_a_rare_class_get_colours_apart_even_beside_a_pure_leaf():
    sizes = {
        "none": (0, 90_000),
        "usual": (20, 10_000),
        "raised": (20, 1000),
        "high": (20, 100),
        "all": (3, 3),
    }
    leaves = {name: ["yes"] * hits + ["no"] * (rows - hits) for name, (hits, rows) in sizes.items()}
    model = build(categories("c", **leaves), [Feature("c", pl.String(), True)], "stop")
    root, *others = (red - blue for red, _, blue in fills(to_svg(model, positive="yes")))
    warmth = [others[0], root, *others[1:]]
    assert all(later - earlier > 15 for earlier, later in pairwise(warmth))


@pictures
def test_a_regression_is_coloured_by_its_mean(draw):
    model = fit("CARTRegressor", pl.DataFrame({"x": [1, 2, 3, 4], "y": [0, 0, 10, 30]}))
    assert {"Mean y", "10 overall", "0", "20", "30", "25% of all"} <= set(texts(draw(model)))
    warmth = [red - blue for red, _, blue in fills(to_svg(model))]
    assert pl.Series(warmth).rank().equals(model.nodes["mean"].rank())


@pytest.mark.parametrize("kind", ["svg", "dot", "html"])
def test_positive_is_a_class_or_its_text(kind):
    model = build(cut("x", "2.5", [False], [True, False]), [X])
    assert drawn(model, kind, positive=False) == drawn(model, kind, positive="false")
    assert "Rate of false" in drawn(model, kind, positive=False)
    with pytest.raises(OptionError, match=r"positive.*'maybe'.*False, True"):
        drawn(model, kind, positive="maybe")
    with pytest.raises(OptionError, match=r"positive.*predicts a number"):
        drawn(as_regression(build([2.5], [X])), kind, positive=2.5)


@pictures
@pytest.mark.parametrize("label", ["\\N", "<img src=x>", "&lt;"])
def test_the_legend_keeps_text_as_text(draw, label):
    assert f"Rate of {label}" in texts(draw(awkward(), positive=label))


@pictures
def test_a_branch_says_or_missing_only_where_training_rows_were(draw):
    rows = pl.DataFrame({"x": [1, 1, None, 2, 2, 2, 3, 3], "y": list("aaabbbcc")})
    model = fit("CART", rows)
    assert model.nodes["takes_missing"].sum() == 2
    assert texts(draw(model)).count("or missing") == 1
    assert "or missing" not in texts(draw(fit("CART", rows.drop_nulls())))
    # A file from before the column cannot tell.
    older = NodeTable(model.nodes.drop("saw_missing", "margin"), model.info)
    assert texts(draw(older)).count("or missing") == 2


def test_a_category_is_not_mistaken_for_the_missing_values():
    model = fit("CART", pl.DataFrame({"c": ["p or missing"] * 2 + ["missing"], "y": list("aab")}))
    said = texts(to_svg(model))
    assert {"'p or missing'", "'missing'"} <= set(said) and "or missing" not in said


@pictures
def test_the_sizes_of_divided_rows_add_up(draw):
    rows = pl.DataFrame({"c": [*"ppppppqq", None], "y": list("aaaaaabba")})
    model = fit("C45", rows)
    assert model.nodes["n_rows"].to_list() == [9, 7, 3]
    assert {"9 rows", "6.8 rows", "2.2 rows", "75% of all"} <= set(texts(draw(model, positive="b")))
    weighted = pltree.C45(prune=False).fit(rows.with_columns(w=4.0), "y", weight="w")._model
    assert {"weight 36", "weight 27", "weight 9"} <= set(texts(draw(weighted, positive="b")))


def test_an_empty_leaf_is_left_out_and_counted():
    model = build(categories("c", p=["a"], q=[], r=["b"]), [Feature("c", pl.String(), True)], "blend")
    said = texts(to_svg(model))
    assert "q" not in said and said[0].endswith("1 empty leaf left out")
    assert "no rows" in texts(through_graphviz(model))


def wordy():
    labels = ["北京市朝阳区建国门外大街" * 2, "Санкт-Петербург и область", "القاهرة الكبرى", "W" * 60, "x"]
    name = "a very long name of a feature, " * 4
    below = categories(name, **{label: [label] for label in labels})
    return build(cut("x", "0.5", below, below), [X, Feature(name, pl.String(), True)], "stop")


def ragged():
    """Multiway splits whose leaves hang in columns, between subtrees of any depth."""
    rng = random.Random(3)

    def grow(depth):
        if depth == 3 or (depth and rng.random() < 0.7):
            return rng.choices("ab", k=3)
        return categories(
            "c", **{"v" * rng.randint(1, 30) + str(i): grow(depth + 1) for i in range(rng.randint(2, 14))}
        )

    return build(categories("c", p=grow(0), q=grow(0)), [Feature("c", pl.String(), True)], "stop")


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (awkward, {}),
        (penguins, {"positive": "Gentoo", "max_depth": 2}),
        (wordy, {}),
        (ragged, {"positive": "a"}),
    ],
)
def test_the_svg_grows_downwards_and_nothing_overlaps_or_is_cut_off(make, options, visit):
    model = make()
    page = visit(to_svg(model, **options), "tree.svg")
    corners = "all => all.map(e => e.getBoundingClientRect()).map(r => [r.left, r.top, r.right, r.bottom])"
    page.eval_on_selector("svg", "svg => svg.removeAttribute('style')")
    [picture] = page.eval_on_selector_all("svg", corners)
    boxes = page.eval_on_selector_all("[data-node] > rect", corners)
    words = page.eval_on_selector_all("text", corners)

    def within(a, b):
        return a[0] >= b[0] and a[1] >= b[1] and a[2] <= b[2] and a[3] <= b[3]

    outside = [word for word in words if not any(within(word, node_box) for node_box in boxes)]
    assert all(within(box, picture) for box in boxes + outside)
    for a, b in combinations(boxes + outside, 2):
        assert min(a[2], b[2]) - max(a[0], b[0]) < 1 or min(a[3], b[3]) - max(a[1], b[1]) < 2
    for node_box, parent in zip(boxes[1:], model.nodes["parent_id"][1:], strict=False):
        assert node_box[1] > boxes[parent][3]


def test_a_wide_split_keeps_the_shape_of_a_slide():
    picture = ElementTree.fromstring(to_svg(fan(40)))
    assert 1 < int(picture.get("width")) / int(picture.get("height")) < 3
