"""The explorer page, in a real browser."""

import operator
import re
from functools import cache

import polars as pl
import pytest

import pltree
from pltree.dataset.feature import Feature
from pltree.export.rules import rules
from tests.export.pages import column, is_in_sight
from tests.oracles.rule_reader import rows_matching
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table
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
)

X = Feature("x", pl.Float64(), False)
ROWS = mixed_table(200).with_columns(single=pl.int_range(pl.len()).sin().cast(pl.Float32))
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@cache
def grown():
    return pltree.CART(max_depth=7).fit(ROWS, "grade", features=[*ORDERED_AND_NOMINAL, "single"])


def small():
    """Nodes 1, 3 and 4 are leaves, with 0 of 5, 3 of 4 and 1 of 1 rows in class b."""
    return build(cut("x", "30.0", ["a"] * 5, cut("x", "45.0", ["b", "b", "b", "a"], ["b"])), [X])


@pytest.fixture
def show(visit):
    return lambda model, at="", **options: visit(drawn(model, "html", **options), at=at)


def rule_shown(page):
    return [line[5:] for line in page.locator("#rule div").all_text_contents()]


def focused(page):
    return page.evaluate("document.activeElement.id || document.activeElement.textContent")


def clipboard(page):
    page.wait_for_selector("#copied:has-text('copied')")
    return page.evaluate("navigator.clipboard.readText()")


def test_it_folds_and_shows_a_nodes_rule_and_figures_under_headings(show):
    page = show(small())
    page.click("#node-3")
    assert rule_shown(page) == ["30 < x <= 45", "b"]
    headings = page.locator("#headings > *").all_text_contents()
    assert headings == ["Branch", "Predicts", "Classes", "Rate of b", "Rows", "% of all rows"]
    assert page.locator("#node-3 .figure").all_text_contents() == ["75%", "4", "40%"]
    edges = "all => all.map(e => Math.round(e.getBoundingClientRect().right))"
    above, below = (page.eval_on_selector_all(f"{row} .figure", edges) for row in ("#headings", "#node-3"))
    assert above == below
    assert page.text_content("#classes") == "Classes, as % of this node's rowsb75%a25%"
    widths = page.eval_on_selector_all("#node-3 .bar span", "all => all.map(e => e.offsetWidth)")
    assert [width / sum(widths) for width in widths] == pytest.approx([0.25, 0.75], abs=0.01)
    page.click("#node-2 .toggle")
    assert page.locator(".row").count() == 3
    page.keyboard.press("ArrowRight")
    page.keyboard.press("End")
    assert (page.locator(".row").count(), page.inner_text("#name")) == (5, "Leaf 4")
    page.click("#fold")
    assert page.locator(".row").count() == 3


def test_it_keeps_text_as_text(show):
    page = show(awkward())
    assert page.locator("#legend > span").all_text_contents() == sorted(AWKWARD_CLASSES)
    assert set(page.locator(".tested").all_text_contents()) == {"c", *AWKWARD_NAMES}
    page = show(awkward(), positive="<img src=x>")
    page.fill("#search", "<img")
    assert page.inner_text(".match") == "<img src=x>"
    page.click("#show-leaves")
    assert set(column(page, "verdict")) == set(AWKWARD_CLASSES)
    assert page.inner_text("th.value") == "Rate of <img src=x>"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_the_table_sorts_filters_and_leads_to_the_node(show):
    page = show(small(), "#leaves", positive="b")
    assert (column(page, "id"), column(page, "value")) == (["1", "3", "4"], ["0%", "75%", "100%"])
    page.click("th.value button")
    assert column(page, "id") == ["4", "3", "1"]
    page.fill("#least-value", "75")
    assert (column(page, "id"), column(page, "value")) == (["22 leaves"], ["80%"])
    page.check("#leaves-only")
    assert page.inner_text("#kept") == "2 of 3 leaves, with 50% of all rows."
    page.fill("#least-size", "2")
    assert column(page, "segment") == ["30 < x <= 45"]
    page.click("td.segment")
    assert (page.inner_text("#name"), focused(page)) == ("Leaf 3", "tree")
    assert is_in_sight(page, "#node-3[aria-selected=true]")
    page.go_back()
    assert (column(page, "id"), focused(page)) == (["3"], "3")
    page.select_option("#rate-of", label="a")
    assert column(page, "value") == ["100%"]


def test_shrunk_shares_are_not_called_rates(show):
    page = show(grown().shrink(10)._model)
    assert page.inner_text("#classes h3") == "Probabilities"
    page.click("#show-leaves")
    page.select_option("#rate-of", label="2")
    assert page.inner_text("th.value") == "Probability of 2"


def test_the_table_finds_the_dearest_leaf_and_the_leaves_of_a_category(show):
    rows = pl.DataFrame(
        {"sex": ["male", "female"] * 3, "x": [1, 1, 2, 2, 2, 2], "y": [9, -5, 100, 20, 100, 20]}
    )
    page = show(fit("CARTRegressor", rows), "#leaves")
    page.click("th.value button")
    assert column(page, "value") == ["100", "20", "9", "-5"]
    assert "missing" not in page.inner_text("#table")
    page.fill("#filter", "Male")
    assert column(page, "value") == ["100", "9"]
    page.fill("#most-value", "50")
    assert column(page, "value") == ["9"]


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize(("text", "width"), [("real", 1280), ("count", 360), ("d", 700)])
def test_each_match_is_shown_in_turn(text, width, show):
    nodes = pl.DataFrame(grown().nodes)
    wanted = nodes.filter((pl.col("feature") == text) | pl.col("categories").list.contains(text))["node_id"]
    page = show(grown()._model)
    page.set_viewport_size({"width": width, "height": 500})
    page.fill("#search", text)
    met = []
    for _ in wanted:
        assert is_in_sight(page, "[aria-selected=true] .match")
        met.append(int(page.inner_text("#name").split()[1]))
        page.keyboard.press("Enter")
    assert sorted(met) == wanted.to_list() and len(met) > 1
    assert page.inner_text("#found") == f"1 of {len(met)} matches"


def test_next_goes_on_from_the_chosen_node(show):
    page = show(balanced(3, names=("a", "b", "c")))
    page.fill("#search", "c")
    page.click("#node-10")  # A leaf below the second match.
    page.click("#next")
    assert (page.inner_text("#name"), page.inner_text("#found")) == ("Node 5", "3 of 4 matches")
    page.click("#node-2")
    page.click("#previous")
    assert page.inner_text("#name") == "Node 4"


def test_the_keyboard_alone_finds_and_copies_a_rule(show):
    page = show(
        build(cut("x", "1.5", ["a"], cut("z", "2.5", ["a"], ["b"])), [X, Feature("z", pl.Int8(), False)])
    )
    for key in "/", "z", "Escape", "ArrowDown", "c":
        page.keyboard.press(key)
    assert (clipboard(page), focused(page)) == ("(x > 1.5 or missing) and z <= 2.5", "tree")
    assert page.eval_on_selector("#node-3", "e => getComputedStyle(e).outlineStyle") == "solid"
    for key in "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    page.wait_for_selector("#copied:has-text('Link')")
    assert (clipboard(page), focused(page)) == (page.url, "copy-link")
    for key in "Tab", "Enter":
        page.keyboard.press(key)
    assert (page.inner_text("#name"), focused(page)) == ("Node 0", "all rows")


def test_a_rule_is_copied_where_the_clipboard_is_out_of_reach(show):
    page = show(small(), "#node=1")
    page.evaluate("() => { navigator.clipboard.writeText = undefined }")
    page.click("#copy-rule")
    assert clipboard(page) == "x <= 30"


def selected_by(clause, rows):
    """The rule reader knows every clause but those with `<` or `>=` for a shortened threshold."""
    cuts = re.fullmatch(r"\(?(?:(\S+) (<=?) )?(real|single) ([<>]=?) (\S+?)( or missing\))?", clause)
    if not cuts:
        return pl.Series(rows_matching(clause, rows))
    low, above, name, sign, bound, or_missing = cuts.groups()
    holds = COMPARISONS[sign](pl.col(name), float(bound))
    holds = holds & COMPARISONS[above](float(low), pl.col(name)) if low else holds
    return rows.select(holds.fill_null(bool(or_missing))).to_series()


def test_rules_are_short_and_select_their_nodes_rows(show):
    tree = grown()
    page = show(tree._model)
    # Rows that lack values which training never lacked must be selected alike too.
    rows = pl.concat([ROWS, ROWS.with_columns(single=None, flag=None).cast(ROWS.schema)])
    read = """ids => ids.map(id => {
        chosen = nodes[id];
        describeChosen();
        return [...byId('rule').children].map(e => e.lastChild.data).slice(0, -1) })"""
    ids = list(range(0, len(tree.nodes), 3))
    shown = page.evaluate(read, ids)
    for node, clauses in zip(ids, shown, strict=True):
        selected = pl.select(pl.all_horizontal(selected_by(clause, rows) for clause in clauses)).to_series()
        assert selected.to_list() == rows.select(tree.node_filter(node)).to_series().to_list()
    assert not re.search(r"\.\d{10}", str(shown)) and " >= " in str(shown)
    page.check("#exact")
    leaf, exact = tree.rules().row(-1)[:2]
    assert " and ".join(page.evaluate(read, [leaf])[0]) == exact and re.search(r"\.\d{10}", exact)


@pytest.mark.parametrize(
    ("values", "rule"),
    [
        ([0.1, 0.2], "x <= 0.15"),
        ([43.3, 43.4], "x < 43.35"),  # The midpoint is a hair under 43.35, so a new 43.35 goes right.
        ([1.00000011, 1.00000013], "x <= 1.00000012"),
        ([0.3, 0.1 + 0.2], "x <= 0.3"),
    ],
)
def test_a_threshold_has_the_digits_that_it_needs(values, rule):
    assert f'"{rule}"'.replace("<", "\\u003c") in drawn(
        fit("CART", pl.DataFrame({"x": values, "y": [0, 1]})), "html"
    )


def test_sizes_add_up_and_empty_leaves_are_out_of_the_way(show):
    page = show(fit("C45", pl.DataFrame({"c": [*"ppppqqqq", None], "y": list("aaaabbbba")})))
    assert page.locator(".row .size").all_text_contents() == ["9", "4.5", "4.5"]
    model = build(categories("c", p=["a"], q=[], r=["b"]), [Feature("c", pl.String(), True)], "blend")
    page = show(model)
    assert page.locator(".branch").all_text_contents() == ["all rows", "c = p", "c = r"]
    page.get_by_label("Show 1 empty leaf").check()
    page.click("#node-2")
    page.uncheck("#empty")
    assert (page.locator(".row").count(), page.inner_text("#name")) == (3, "Node 0")


def test_a_link_and_the_path_keep_the_place(show):
    page = show(balanced(8), "#node=300")
    assert is_in_sight(page, "#node-300[aria-selected=true]")
    path = page.eval_on_selector_all("#path a", "all => all.map(a => Number(a.hash.slice(6)))")
    assert path == [0, 1, 3, 8, 17, 36, 74, 149, 300]
    page.click("#fold")
    assert (page.inner_text("#name"), page.locator("#path a").count()) == ("Node 0", 9)
    page.get_by_text("Back to leaf 300").click()
    page.reload()
    assert page.inner_text("#name") == "Leaf 300"
    assert show(balanced(8), "#node=9999").inner_text("#name") == "Node 0"


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("width", [320, 700])
def test_a_narrow_window_hides_nothing_off_its_side(width, show):
    page = show(grown()._model, "#node=60", positive=1)
    page.set_viewport_size({"width": width, "height": 600})
    for tab, parts in [
        ("#show-tree", ["#search", "#fold", "#node-60 .branch", "#node-60 .of-all", "#copy-rule", "#path a"]),
        ("#show-leaves", ["#filter", "#most-value", "th.size", "td.of-all", "td.segment"]),
    ]:
        page.click(tab)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for part in parts:
            page.eval_on_selector(part, "e => e.scrollIntoView({block: 'nearest'})")
            assert is_in_sight(page, part), part


# The least ratio, as WCAG defines it, between any text and what lies behind it.
CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
    .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
  const texts = [...document.body.querySelectorAll("*")]
    .filter(e => e.checkVisibility() && [...e.childNodes].some(child => child.data?.trim()));
  return Math.min(...texts.map(e => {
    let behind = e;
    while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
    const ratio = light(getComputedStyle(e).color) / light(getComputedStyle(behind).backgroundColor);
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def test_all_text_has_enough_contrast(show):
    page = show(grown()._model, positive=1)
    page.fill("#search", "count")
    for view in "#show-tree", "#show-leaves":
        page.click(view)
        for scheme in "light", "dark":
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(CONTRAST) >= 4.5, (view, scheme)


def test_a_printout_has_every_unfolded_row_on_white(show):
    page = show(balanced(6))
    page.click("#unfold")
    page.emulate_media(media="print", color_scheme="dark")
    page.wait_for_selector("#node-126")
    assert page.locator(".row").count() == 127 and page.locator("button:visible").count() == 0
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert page.locator("#node-126").bounding_box()["y"] < page.locator("aside").bounding_box()["y"]
    page.emulate_media(media="screen")
    page.wait_for_selector("#node-126", state="detached")


@pytest.mark.slow
def test_it_searches_scrolls_and_lists_16000_nodes_with_few_elements(show):
    model = balanced(13, names=(*"abcdefghijkl", "Rare"))
    page = show(model)
    page.fill("#search", "rar")
    page.keyboard.press("Shift+Enter")
    assert (page.inner_text("#found"), page.inner_text("#name")) == ("4,096 of 4,096 matches", "Node 8190")
    assert is_in_sight(page, "#node-8190 .match")
    page.click("#unfold")
    page.eval_on_selector("#tree", "tree => tree.scrollTo(0, tree.scrollHeight)")
    page.click("#node-16382")
    *clauses, label = rule_shown(page)
    assert (" and ".join(clauses), label) == rules(model).row(-1)[1:3]
    assert page.locator(".row").count() < 40
    page.fill("#search", "nothing")
    assert page.inner_text("#found") == "no matches"
    page.click("#show-leaves")
    page.click("#more")
    assert (page.locator("tbody tr").count(), focused(page)) == (200, "8291")


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (lambda: chain(1200), ["(x > 1199.5 or missing)", "a"]),
        (lambda: fan(8000), ["c = v7999", "b"]),
        (lambda: as_regression(build([2.5], [X])), ["true", "2.5"]),
    ],
    ids=["chain", "fan", "leaf"],
)
def test_it_reaches_the_last_leaf_of_any_shape(make, rule, show):
    page = show(make())
    page.click("#unfold")
    page.press("#tree", "End")
    assert rule_shown(page) == rule
    assert page.locator("[aria-selected=true] .branch").bounding_box()["x"] < 400
