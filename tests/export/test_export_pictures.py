"""DOT through Graphviz, SVG as XML, and the SVG and the page in a real browser."""

import string
import subprocess
from itertools import combinations
from xml.etree import ElementTree

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from pltree.errors import OptionError
from pltree.export.dot import to_dot
from pltree.export.html import to_html
from pltree.export.rules import rules
from pltree.export.svg import notebook_svg, to_svg
from pltree.nodes.model import Feature
from tests.support.databases import find_program
from tests.support.datasets import DATA, ROOT
from tests.support.export_trees import (
    LEARNERS,
    as_regression,
    balanced,
    build,
    categories,
    chain,
    cut,
    fan,
    fit,
    fitted_case,
)

SVG = "{http://www.w3.org/2000/svg}"
X = Feature("x", pl.Float64(), False)
CLASSES = ["R&D", "<=50K", "</script>", "年龄", "&lt;", "<!--<script>", "$data", "\\N", "<img src=x>"]
NAMES = ['pipe 3"', "end\\", "order", "*", "^a.*$", "node", "<b>bold</b>"]
QUIET = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)


def awkward():
    subtree = categories("c", **{label: [label] for label in CLASSES})
    for name in NAMES:
        subtree = cut(name, "0.5", ["R&D"], subtree)
    return build(
        subtree, [Feature("c", pl.String(), True), *(Feature(n, pl.Float64(), False) for n in NAMES)]
    )


def penguins():
    return fit("CART", pl.read_parquet(DATA / "penguins.parquet"), "species", max_depth=3)


def through_graphviz(model, **options):
    source = to_dot(model, **options).encode()
    done = subprocess.run([find_program("dot"), "-Tsvg"], input=source, capture_output=True, check=True)
    return done.stdout.decode()


def texts(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).iter(f"{SVG}text")]


pictures = pytest.mark.parametrize("draw", [to_svg, through_graphviz])


@pictures
def test_names_and_labels_appear_as_written(draw):
    assert {*CLASSES, *NAMES} <= set(texts(draw(awkward())))


@pictures
def test_what_the_cards_say(draw):
    said = set(texts(draw(build(cut("x", "2.5", ["a"] * 3 + ["b"], ["b"] * 1996), [X]))))
    assert {
        "x",
        "2,000 rows · >99% b",
        "<= 2.5",
        "4 rows · 75%",
        "> 2.5 or missing",
        "1,996 rows · 100%",
    } <= said


@pictures
def test_large_numbers_stay_apart(draw):
    root = cut("x", "9007199254740992.5", [1e9], [1e9 + 0.5])
    said = set(texts(draw(as_regression(build(root, [Feature("x", pl.Int64(), False)])))))
    assert {"<= 9007199254740992.5", "1,000,000,000", "1,000,000,000.5"} <= said


@pictures
def test_one_leaf_with_an_unprintable_label(draw):
    assert "a\\x00\\n" in texts(draw(build(["a\0\n"], [X])))


@pictures
def test_max_depth_folds_the_rest(draw):
    assert texts(draw(balanced(4), max_depth=1)).count("+ 8 leaves") == 2
    for bad in (-1, 1.5, "2", True):
        with pytest.raises(OptionError, match="max_depth"):
            draw(chain(1), max_depth=bad)


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learners_tree_is_drawn_whole(learner):
    model, _ = fitted_case(learner, 4)
    assert len(ElementTree.fromstring(to_svg(model)).findall(f"{SVG}g")) == model.nodes.height
    assert through_graphviz(model).count('class="node"') == model.nodes.height


def test_a_branch_that_is_cut_short_still_says_that_it_takes_missing_values():
    rows = pl.DataFrame({"c": [f"a-long-name-for-level-{k}" for k in range(7)], "y": list("aaaaaab")})
    lines = [text.text for text in ElementTree.fromstring(to_svg(fit("CART", rows))).iter(f"{SVG}text")]
    assert any(line.endswith("… or missing") for line in filter(None, lines))


def test_colours_do_not_run_out():
    labels = list(string.ascii_letters)
    model = build(
        categories("c", **{label: [label] for label in labels}), [Feature("c", pl.String(), True)], "stop"
    )
    leaves = ElementTree.fromstring(to_svg(model)).findall(f"{SVG}g")[1:]
    assert len({leaf.find(f"{SVG}rect").get("stroke") for leaf in leaves}) == len(labels)


@pytest.mark.parametrize(
    ("make", "size", "in_notebook"), [(chain, 1200, 9), (fan, 8000, 1), (balanced, 3, 15)]
)
def test_any_shape_is_drawn_and_a_notebook_gets_the_top(make, size, in_notebook):
    model = make(size)
    assert len(ElementTree.fromstring(to_svg(model)).findall(f"{SVG}g")) == model.nodes.height
    assert to_dot(model).count(" -> ") == model.nodes.height - 1
    assert len(ElementTree.fromstring(notebook_svg(model)).findall(f"{SVG}g")) == in_notebook


def test_the_picture_in_the_docs_is_current():
    assert (ROOT / "docs" / "penguins.svg").read_text(encoding="utf-8") == to_svg(penguins())


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=QUIET.split())
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Open markup as a file. The test fails if it raises an error or asks for anything else."""
    page, faults = browser.new_page(offline=True), []
    page.set_default_timeout(10_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def visit(markup, name="tree.html"):
        (tmp_path / name).write_text(markup, encoding="utf-8")
        page.goto((tmp_path / name).as_uri())
        return page

    yield visit
    page.close()
    assert not faults


def rule_shown(page):
    return [line[5:] for line in page.locator("#rule div").all_text_contents()]


@pytest.mark.parametrize("make", [awkward, penguins])
def test_nothing_in_the_svg_overlaps_or_is_cut_off(make, visit):
    page = visit(to_svg(make()), "tree.svg")
    corners = "all => all.map(e => e.getBoundingClientRect()).map(r => [r.left, r.top, r.right, r.bottom])"
    [picture] = page.eval_on_selector_all("svg", corners)
    cards = page.eval_on_selector_all("g > rect[stroke]", corners)
    labels = page.eval_on_selector_all("text[text-anchor]", corners)
    words = page.eval_on_selector_all("g > text:not([text-anchor])", corners)

    def within(a, b):
        return a[0] >= b[0] and a[1] >= b[1] and a[2] <= b[2] and a[3] <= b[3]

    assert all(within(box, picture) for box in cards + labels)
    assert all(any(within(word, card) for card in cards) for word in words)
    for a, b in combinations(cards + labels, 2):
        assert min(a[2], b[2]) - max(a[0], b[0]) < 1 or min(a[3], b[3]) - max(a[1], b[1]) < 1


def test_the_page_folds_and_shows_a_nodes_rule_and_classes(visit):
    inner = cut("x", "45.0", ["b", "b", "b", "a"], ["a"])
    page = visit(to_html(build(cut("x", "30.0", ["a"], inner), [X])))
    assert page.locator(".row").count() == 5
    page.click("#node-3")
    assert rule_shown(page) == ["30 < x <= 45", "b"]
    assert page.locator(".share").all_text_contents() == ["b75.0%", "a25.0%"]
    widths = page.eval_on_selector_all("#node-3 .bar span", "all => all.map(e => e.offsetWidth)")
    assert [width / sum(widths) for width in widths] == pytest.approx([0.25, 0.75], abs=0.01)
    page.click("#node-2 .toggle")
    assert page.locator(".row").count() == 3
    page.keyboard.press("ArrowRight")
    page.keyboard.press("End")
    assert (page.locator(".row").count(), page.inner_text("#name")) == (5, "Leaf 4")
    page.click("#fold")
    assert page.locator(".row").count() == 3


def test_the_page_keeps_text_as_text(visit):
    page = visit(to_html(awkward()))
    assert page.locator("#legend > span").all_text_contents() == sorted(CLASSES)
    assert set(page.locator(".tested").all_text_contents()) == {"c", *NAMES}
    assert page.locator("img").count() == 0


def test_the_page_searches_and_scrolls_16000_nodes_with_few_elements(visit):
    model = balanced(13, names=(*"abcdefghijkl", "Rare"))
    page = visit(to_html(model))
    page.fill("#search", "rar")
    page.keyboard.press("Shift+Enter")
    assert (page.inner_text("#found"), page.inner_text("#name")) == ("4,096 of 4,096 splits", "Node 8190")
    assert page.locator("#node-8190 .match").is_visible()
    page.click("#unfold")
    page.eval_on_selector("#tree", "tree => tree.scrollTo(0, tree.scrollHeight)")
    page.click("#node-16382")
    *clauses, label = rule_shown(page)
    assert (" and ".join(f"({clause})" for clause in clauses), label) == rules(model).row(-1)[1:3]
    assert page.locator(".row").count() < 40
    page.fill("#search", "nothing")
    assert page.inner_text("#found") == "no splits"


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (lambda: chain(1200), ["x > 1199.5 or missing", "a"]),
        (lambda: fan(8000), ["c = v7999", "b"]),
        (lambda: as_regression(build([2.5], [X])), ["true", "2.5"]),
    ],
    ids=["chain", "fan", "leaf"],
)
def test_the_page_reaches_the_last_leaf_of_any_shape(make, rule, visit):
    page = visit(to_html(make()))
    page.click("#unfold")
    page.press("#tree", "End")
    assert rule_shown(page) == rule
    assert page.locator("[aria-selected=true] .branch").bounding_box()["x"] < 400
