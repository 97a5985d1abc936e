"""From a tree in codes to the node table, in the user's own names, labels and units."""

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.dataset.ordinals import cut_between
from pltree.engine.grown import Grown
from pltree.engine.splits import TEST_COLUMNS
from pltree.engine.tally import per_node, places
from pltree.nodes.assemble import assemble
from pltree.nodes.model import Model, TreeInfo

_EQUAL_WEIGHTS = 1e-12
_EQUAL_WHEN_BLENDING = 1e-6

_node, _code, _weight = pl.col("node"), pl.col("code"), pl.col("weight")


def to_model(grown: Grown, encoding: Encoding, info: TreeInfo) -> Model:
    nodes, tests, scale = grown.nodes, grown.tests, encoding.target_scale
    parent, is_first = nodes["parent"], nodes["branch"] == 0

    def by_node(table: pl.DataFrame, column: pl.Series) -> pl.Series:
        return column[per_node(nodes.height - 1, table["node"], places(table.height), None)]

    names = pl.Series([codes.feature.name for codes in encoding.columns], dtype=pl.String)
    cut, only_missing_beyond = _cuts(tests, encoding)
    own_cut, parts_missing = by_node(tests, cut), by_node(tests, only_missing_beyond)
    parent_cut = own_cut.set(parts_missing.fill_null(False), None)[parent]
    columns = {
        "node_id": nodes["node"],
        "parent_id": parent,
        **{name: nodes[name] for name in ("depth", "n_rows", "weight")},
        "feature": by_node(tests, names[tests["feature"]]),
        "threshold": own_cut.cast(pl.Float64),
        "gain": by_node(tests, tests["gain"] * scale * scale),
        "lower": parent_cut.set(is_first.fill_null(True), None),
        "upper": parent_cut.set(~is_first.fill_null(False), None),
        **{column.name: by_node(tests, column) for column in tests if column.name not in TEST_COLUMNS},
    }

    branches = _listed_branches(grown, encoding)
    listed = {name: by_node(branches, branches[name]) for name in branches.columns if name != "node"}
    columns |= {name: listed[name].fill_null(columns[name]) for name in ("lower", "upper") if name in listed}
    nothing = pl.Series([[]], dtype=pl.List(pl.String))
    columns["categories"] = nothing.zip_with(
        (parts_missing[parent] & ~is_first).fill_null(False), listed["categories"]
    )
    takes_missing = listed["takes_missing"].fill_null(False)
    if info.unmatched == "follow_missing":
        takes_missing = _or_the_heavier(nodes, takes_missing)
    columns["takes_missing"] = takes_missing.set(parent.is_null(), None)

    if encoding.classes is None:
        columns |= {"impurity": nodes["impurity"] * scale * scale, "prediction": nodes["mean"] * scale}
        columns["class_counts"] = parent.clear(nodes.height).cast(pl.Null)
    else:
        slack = _EQUAL_WHEN_BLENDING if info.unmatched == "blend" else _EQUAL_WEIGHTS
        classes = _class_counts(grown.classes, encoding.classes, slack)
        prediction, counts = (
            by_node(classes, classes["prediction"]),
            by_node(classes, classes["class_counts"]),
        )
        if classes.height < nodes.height:  # An empty leaf predicts as its parent does.
            prediction, counts = prediction.fill_null(prediction[parent]), counts.fill_null([])
        columns |= {"impurity": nodes["impurity"], "prediction": prediction, "class_counts": counts}
    return assemble(pl.DataFrame(columns), info)


def _cuts(tests: pl.DataFrame, encoding: Encoding) -> tuple[pl.Series, pl.Series]:
    """Each test's threshold as exact text, and whether it only parts present values from missing ones."""
    if "code" not in tests.columns or tests["code"].null_count() == tests.height:
        return pl.Series(dtype=pl.String).clear(tests.height), pl.Series(dtype=pl.Boolean).clear(tests.height)
    feature = pl.col("feature")
    sides = tests.select(
        feature,
        pl.col("next_code"),
        pl.col("value").fill_null(encoding.ordinal_of(feature, _code)),
        pl.col("next_value").fill_null(encoding.ordinal_of(feature, pl.col("next_code"))),
    )
    cuts = []
    for index, next_code, value, next_value in sides.iter_rows():
        codes = encoding.columns[index]
        above = None if codes.grain == "binned" else next_value
        cuts.append(
            "inf"
            if next_code == 0
            else None
            if value is None
            else cut_between(codes.feature.dtype, value, above)
        )
    return pl.Series(cuts, dtype=pl.String), sides["next_code"] == 0


def _listed_branches(grown: Grown, encoding: Encoding) -> pl.DataFrame:
    """node, categories and takes_missing of the children in `levels`; for bins, lower and upper too."""
    nodes, tests, levels = grown.nodes, grown.tests, grown.levels
    firsts = nodes.filter(nodes["branch"] == 0)
    first_child = per_node(nodes.height, firsts["parent"], firsts["node"], None)
    feature = per_node(nodes.height, tests["node"], tests["feature"], None)[levels["node"]]
    cut = tests.get_column("code", default=tests["node"].clear(tests.height))
    has_cut = per_node(nodes.height, tests["node"], cut.is_not_null(), False)[levels["node"]]
    is_nominal, is_present = pl.col("is_nominal"), _code > 0
    branches = (
        pl.LazyFrame(
            {
                "node": first_child[levels["node"]] + levels["branch"],
                "parent": levels["node"],
                "feature": feature,
                "code": levels["code"],
                "has_cut": has_cut,
                "is_nominal": encoding.nominal[feature],
            }
        )
        .with_columns(label=encoding.label_of(pl.col("feature"), _code))
        .sort("node", "code")
        .group_by("node", maintain_order=True)
        .agg(
            pl.first("parent", "feature", "has_cut", "is_nominal"),
            categories=pl.col("label").drop_nulls(),
            takes_missing=_code.first() == 0,
            code=_code.last(),
        )
        .with_columns(
            categories=pl.when(is_nominal | (~pl.col("has_cut") & ~is_present)).then("categories"),
            is_interval=~is_nominal & ~pl.col("has_cut") & is_present,
        )
        .collect(engine="in-memory")
    )
    if branches["is_interval"].any():
        branches = branches.join(_intervals(branches.filter("is_interval"), encoding), on="node", how="left")
    return branches


def _intervals(branches: pl.DataFrame, encoding: Encoding) -> pl.DataFrame:
    """Runs of bins, each up to the edge of its last one. The last run of a node has no upper bound."""
    edges = branches.select("feature", encoding.ordinal_of(pl.col("feature"), _code))
    texts = [
        cut_between(encoding.columns[index].feature.dtype, edge, None) for index, edge in edges.iter_rows()
    ]
    upper = pl.when(_code < _code.max().over("parent")).then(pl.Series(texts, dtype=pl.String))
    return (
        branches.with_columns(upper=upper)
        .sort("parent", "code")
        .select("node", "upper", lower=pl.col("upper").shift().over("parent"))
    )


def _or_the_heavier(nodes: pl.DataFrame, takes_missing: pl.Series) -> pl.Series:
    """Where training saw no missing value, one goes to the heavier child: the right on a tie."""
    if nodes.height == 1:
        return takes_missing
    is_left = (nodes["branch"] == 0).fill_null(False)
    sibling = (nodes["node"] + 1).zip_with(is_left, nodes["node"].clip(1) - 1)
    weight, other = nodes["weight"], nodes["weight"][sibling]
    is_heavier = (weight > other * (1 + _EQUAL_WEIGHTS)).zip_with(
        is_left, ~(other > weight * (1 + _EQUAL_WEIGHTS))
    )
    return takes_missing | (is_heavier & ~takes_missing[sibling])


def _class_counts(counts: pl.DataFrame, classes: pl.Series, slack: float) -> pl.DataFrame:
    is_top = _weight >= _weight.max() - slack * _weight.sum()
    labelled = pl.DataFrame(
        {"node": counts["node"], "label": classes[counts["label"]], "weight": counts["weight"]}
    )
    return (
        labelled.lazy()
        .with_columns(is_top=is_top.over("node"), class_counts=pl.struct("label", "weight"))
        .group_by("node", maintain_order=True)
        .agg("class_counts", prediction=pl.col("label").filter("is_top").first())
        .collect(engine="in-memory")
    )
