"""The page of a tree of depth 14 on the census data, used as an analyst would use it."""

import operator
from collections import Counter
from functools import cache, reduce
from itertools import compress

import polars as pl
import pytest

import pltree
from tests.export.pages import column, is_in_sight
from tests.oracles.rule_reader import rows_matching
from tests.support.datasets import public_set


@cache
def adult():
    rows = public_set("adult")
    tree = pltree.CART(max_depth=14).fit(rows, "target")
    return rows, tree, tree.to_html()


def nodes():
    """The node table, with each node's `rate` of high incomes in percent."""
    count = pl.element().struct
    high = pl.col("class_counts").list.eval(count["weight"] * (count["label"] == ">50K")).list.sum()
    return pl.DataFrame(adult()[1].nodes).with_columns(rate=100 * high / pl.col("n_rows"))


def deep_leaf():
    return nodes().filter(depth=14)["node_id"][100]


@pytest.fixture
def show(visit):
    return lambda at="": visit(adult()[2], at=at)


def test_every_listed_rule_selects_the_rows_of_its_leaf(show):
    rows, tree, _ = adult()
    page = show("#leaves")
    listed = dict(page.evaluate("leaves.map(leaf => [leaf.id, segmentOf(leaf)])"))
    assert column(page, "segment") == [" and ".join(listed[int(leaf)]) for leaf in column(page, "id")]
    assert len(listed) == tree.n_leaves and "native_country is missing" in nodes()["condition"]
    distinct = {name: rows.select(name).unique() for name in rows.columns}

    @cache
    def selected_by(clause):
        name = next(word for word in clause.strip("(").split() if word in distinct)
        values = distinct[name][name].filter(rows_matching(clause, distinct[name]))
        return rows[name].is_in(values.implode(), nulls_equal=True)

    # The reader would be slow on the 28,000 values of fnlwgt, so it reads those clauses on the rows left.
    ends, every_row = rows.select("fnlwgt", leaf=tree.leaf_id()), rows["target"].is_not_null()
    sizes = nodes()["n_rows"]
    for leaf, clauses in listed.items():
        last = next((clause for clause in clauses if "fnlwgt" in clause), "true")
        left = ends.filter(reduce(operator.and_, map(selected_by, set(clauses) - {last}), every_row))
        assert list(compress(left["leaf"], rows_matching(last, left))) == [leaf] * sizes[leaf], clauses


def test_branches_are_legible_at_any_width(show):
    page = show(f"#node={deep_leaf()}")
    for width in 641, 700, 900, 901, 980, 1100:
        page.set_viewport_size({"width": width, "height": 700})
        page.evaluate("new Promise(requestAnimationFrame)")
        branches = page.eval_on_selector_all(".branch", "all => all.map(e => [e.clientWidth, e.scrollWidth])")
        assert len(branches) > 5 and all(shown >= min(whole, 200) for shown, whole in branches), width
        ends = page.eval_on_selector_all(
            "#outline .of-all", "all => all.map(e => e.getBoundingClientRect().right)"
        )
        assert len(set(ends)) == 1, width
        starts = page.eval_on_selector_all(
            ".row", "all => all.map(e => [Number(e.ariaLevel), e.querySelector('.branch').offsetLeft])"
        )
        by_depth = [left for _, left in sorted(set(map(tuple, starts)))]
        assert by_depth == sorted(set(by_depth)), width


def test_a_least_rate_lists_the_largest_groups(show):
    page, table = show("#leaves"), nodes()
    page.fill("#least-value", "70")
    groups, is_covered = [], {None: False}
    for node, parent, rate, size in table["node_id", "parent_id", "rate", "n_rows"].rows():
        is_covered[node] = is_covered[parent] or round(rate, 1) >= 70
        groups += [(-size, node)] * (is_covered[node] and not is_covered[parent])
    assert page.locator("td.id a").all_text_contents() == [str(node) for _, node in sorted(groups)[:100]]
    assert (column(page, "size")[0], column(page, "value")[0]) == ("6,618", "72.1%")
    share = -sum(size for size, _ in groups) / table["n_rows"][0]
    assert page.inner_text("#kept").startswith(f"{len(groups)} groups, with {share:.1%} of all rows.")
    page.check("#leaves-only")
    largest_leaf = table.filter("is_leaf", pl.col("rate") >= 70)["n_rows"].max()
    assert column(page, "size")[0] == f"{largest_leaf:,}"


def test_a_filter_goes_by_the_figure_shown(show):
    page, leaves = show("#leaves"), nodes().filter("is_leaf")
    shown = pl.col("rate").round(1)
    for is_rounded in shown > pl.col("rate") + 0.01, shown < pl.col("rate") - 0.01:
        leaf, figure = leaves.filter(is_rounded, shown > 80).select("node_id", shown).row(0)
        page.fill("#least-value", str(figure))
        page.fill("#most-value", str(figure))
        page.check("#leaves-only")
        assert str(leaf) in column(page, "id") and set(column(page, "value")) == {f"{figure:g}%"}


def test_the_chosen_class_carries_to_the_tree(show):
    page = show("#leaves")
    for label in ">50K", "<=50K":
        page.select_option("#rate-of", label=label)
        leaf, rate = column(page, "id")[1], column(page, "value")[1]
        page.click(f"[data-node='{leaf}'] a")
        assert page.text_content("#headings .value") == f"Rate of {label}"
        assert page.text_content(f"#node-{leaf} .value") == rate
        assert f"Rate of {label}{rate}" in page.text_content("#facts")
        page.go_back()


def test_a_match_opens_to_show_its_branches(show):
    page = show()
    page.fill("#search", "fnlwgt")
    for _ in range(4):
        assert page.get_attribute("[aria-selected=true]", "aria-expanded") == "true"
        assert page.text_content("[aria-selected=true] + .row .tested") == "fnlwgt"
        page.keyboard.press("Enter")


def test_a_word_with_no_match_keeps_the_place(show):
    page = show(f"#node={deep_leaf()}")
    page.eval_on_selector("#tree", "tree => { tree.scrollTop -= 100; drawOutline() }")
    place = "[location.hash, byId('tree').scrollTop, byId('rows').textContent, byId('panel').textContent]"
    before = page.evaluate(place)
    page.locator("#search").press_sequentially("ag")
    assert page.evaluate(place) != before
    page.locator("#search").press_sequentially("ony")
    assert (page.inner_text("#found"), page.evaluate(place)) == ("no matches", before)


def test_a_name_is_found_however_its_words_are_parted(show):
    page, splits = show(), Counter(nodes()["feature"])
    for text, name in [
        ("age ", "age"),
        ("capital gain", "capital_gain"),
        (" Hours-per week", "hours_per_week"),
    ]:
        page.fill("#search", text)
        assert page.inner_text("#found") == f"1 of {splits[name]} matches"
    page.click("#show-leaves")
    page.fill("#filter", "capital loss ")
    assert all("capital_loss" in rule for rule in column(page, "segment")) and column(page, "segment")


@pytest.mark.parametrize("width", [1280, 700])
def test_the_panel_returns_to_its_top_for_another_node(width, show):
    page = show(f"#node={deep_leaf()}")
    page.set_viewport_size({"width": width, "height": 500})
    page.locator("#path a").nth(12).scroll_into_view_if_needed()
    assert not is_in_sight(page, "#facts dt")
    page.locator("#path a").nth(12).click()
    assert is_in_sight(page, "#facts dt")


def test_a_copy_has_a_visible_sign_in_a_narrow_window(show):
    page = show(f"#node={deep_leaf()}")
    page.set_viewport_size({"width": 360, "height": 500})
    page.press("#tree", "c")
    page.wait_for_selector("#copied:has-text('Rule copied')")
    assert is_in_sight(page, "#copied") and not is_in_sight(page, "#copy-rule")
