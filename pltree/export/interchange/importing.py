"""Another library's model as node tables, for `pltree.import_model`.

Only the leaves' answers and weights are taken. An inner node gets the weighted mean of its leaves' answers.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from pltree.dataset.columns import labels
from pltree.dataset.feature import Feature
from pltree.engine.output.table import trees_of
from pltree.errors import OptionError, first_few, refusal
from pltree.export.interchange.branches import Column, Nodes, branches_of
from pltree.export.interchange.libraries import Parsed, cannot_match, parse
from pltree.io.buckets import StorageOptions
from pltree.model.assemble import completed
from pltree.model.base import Model
from pltree.model.counting import Tally, with_ancestors
from pltree.model.ensembles import Combination, ExpOfSum, Mean, Softmax, Sum
from pltree.model.info import ModelInfo, Traits
from pltree.model.nodes import NodeTable
from pltree.model.routing.routes import NODES_TOGETHER
from pltree.runtime.runs import in_groups

# The combination for each of Treelite's postprocessors that pltree has, in regression and for classes.
_OF_NUMBERS: dict[str, type[Combination]] = {"identity": Sum, "exponential": ExpOfSum}
_OF_CLASSES: dict[str, type[Combination]] = {"sigmoid": Softmax, "softmax": Softmax, "max_index": Softmax}
_REGRESSION, _RANKING = 1, 3  # Treelite's numbers for these tasks.
_LEAST_WEIGHT = 1e-30  # A node must weigh something, or else it would answer as its parent does.


def import_model(model: Any, features: Any, target: str, storage_options: StorageOptions | None) -> Model:
    parsed = parse(model, storage_options)
    header = parsed.header
    trees = [Nodes(parsed.model.get_tree_accessor(i)) for i in range(parsed.model.num_tree)]
    if not trees or header("num_target")[0] > 1:
        raise cannot_match("a model of several targets" if trees else "a model with no trees")
    columns = _columns(parsed, trees, features)
    if not isinstance(target, str) or target in (each.feature.name for each in columns):
        raise refusal("target", target, "the name of a column that is no feature")

    classes, link = parsed.classes, header("postprocessor")
    if classes is None and not parsed.is_regressor and header("task_type")[0] not in (_REGRESSION, _RANKING):
        classes = list(range(max(2, header("num_class")[0])))
    is_mean = header("average_tree_output")[0] and link.startswith("identity")
    if (kind := Mean if is_mean else (_OF_NUMBERS if classes is None else _OF_CLASSES).get(link)) is None:
        raise cannot_match(f"a {'regression' if classes is None else 'classifier'} whose output is by {link}")
    if not is_mean and header("leaf_vector_shape")[1] > 1:
        raise cannot_match("a boosted model whose leaves hold a score for each class")
    known = None if classes is None else pl.Series(classes)
    info = ModelInfo(
        target,
        pl.Float64() if known is None else known.dtype,
        known,
        tuple(each.feature for each in columns),
        learner=parsed.library,
        options={},
        impurity="squared_error" if classes is None else "gini",
        unmatched="follow_missing",
        traits=Traits(is_member=not parsed.is_one_tree, is_boosted=not is_mean),
        is_imported=True,
    )
    if is_mean:
        members = tuple(_node_tables(((each, 1.0) for each in trees), columns, parsed, info))
        return members[0] if parsed.is_one_tree else Mean(members, info)
    scaled, start = _in_rounds(trees, parsed)
    return kind(tuple(_node_tables(scaled, columns, parsed, kind.member_info(info))), info, start=start)


def _in_rounds(trees: list[Nodes], parsed: Parsed) -> tuple[list[tuple[Nodes, float]], tuple[float, ...]]:
    """Boosting's trees with the scores taking turns, what each is multiplied by, and the starting scores."""
    header = parsed.header
    scale, start = parsed.scale * float(header("sigmoid_alpha")[0]), header("base_scores").tolist()
    by_score = [
        [tree for tree, own in zip(trees, header("class_id"), strict=True) if own == score]
        for score in range(header("num_class")[0])
    ]
    if len(set(map(len, by_score))) > 1:
        raise cannot_match("a model that has more trees for one class than for another")
    scales = [scale / len(by_score[0]) if header("average_tree_output")[0] else scale] * len(by_score)
    if len(by_score) == 2:  # pltree keeps one score for two classes, which is the second less the first.
        scales[0], start = -scales[0], [start[1] - start[0]]
    rounds = (zip(own, scales, strict=True) for own in zip(*by_score, strict=True))
    return list(chain.from_iterable(rounds)), tuple(each * scale for each in start[: len(by_score)])


def _columns(parsed: Parsed, trees: list[Nodes], features: Any) -> list[Column]:
    count, categories = parsed.model.num_feature, dict(parsed.categories)
    names = parsed.names or [f"x{j}" for j in range(count)]
    if features is not None:
        names = list(features) if isinstance(features, Iterable) and not isinstance(features, str) else []
        if not all(isinstance(name, str) for name in names) or not len({*names}) == len(names) == count:
            raise refusal(
                "features", features, f"the different names of the model's {count:,} columns, in order"
            )
    by_name = features if isinstance(features, Mapping) else dict.fromkeys(names)
    given = {j: own for j, name in enumerate(names) if (own := _categories(name, by_name[name])) is not None}
    if parsed.n_categories and Counter(parsed.n_categories) <= Counter(map(len, given.values())):
        categories = {}  # The user has placed them all, which overrules a guess.
    elif parsed.unclear_categories is not None:
        raise OptionError(
            f"{parsed.unclear_categories}. In Python, give features= as a dict from each column's name to "
            "its categories in the order of their codes, or to None if it was no category. The model has "
            f"columns with these numbers of categories: {first_few(parsed.n_categories)}."
        )
    categories |= given
    listed: dict[int, set[int]] = defaultdict(set)
    for tree in trees:
        tested = tree["split_index"]
        for node, codes in tree.listed_codes().items():
            listed[int(tested[node])].update(codes)

    def column(j: int, name: str) -> Column:
        if j in categories:
            values = pl.Series(categories[j], dtype=None if categories[j] else pl.String)
            if values.dtype == pl.Object:  # Such as the intervals of pd.cut, which pltree reads as text.
                values = pl.Series(list(map(str, categories[j])))
            if max(listed[j], default=-1) >= len(values):
                raise OptionError(
                    f"The model tests the code {max(listed[j])} of {name!r}, which has only {len(values):,} "
                    f"categories: {first_few(categories[j])}."
                )
            texts = pl.select(labels(pl.lit(values), values.dtype, values.dtype)).to_series()
            is_flag = values.dtype.is_numeric() and {*values} <= {0, 1}
            return Column(Feature(name, values.dtype, True, takes_booleans=is_flag), dict(enumerate(texts)))
        if not (codes := {code for code in chain(listed[j], parsed.codes.get(j, ())) if code >= 0}):
            return Column(Feature(name, pl.Float64(), nominal=False, takes_booleans=True))
        coded = Feature(name, pl.Int64(), nominal=True, takes_booleans=codes <= {0, 1})
        return Column(coded, {code: str(code) for code in codes}, False)

    return [column(j, name) for j, name in enumerate(names)]


def _categories(name: str, given: Any) -> list[Any] | None:
    """The categories that a user gave for one column, as a list or as an Enum. Other types tell none."""
    if isinstance(given, pl.Enum):
        return given.categories.to_list()
    if given is None or isinstance(given, pl.DataType):
        return None
    try:
        values = pl.Series(list(given))
    except (TypeError, ValueError, pl.exceptions.PolarsError):
        values = None
    if values is None or isinstance(given, str) or values.drop_nulls().n_unique() < len(values):
        raise refusal(
            f"features[{name!r}]", given, "its different categories in the order of their codes, or None"
        )
    return values.to_list()


def _node_tables(
    trees: Iterable[tuple[Nodes, float]], columns: list[Column], parsed: Parsed, info: ModelInfo
) -> Iterator[NodeTable]:
    """The table of each tree, whose leaves are multiplied by its number. Small trees share their calls."""
    tables = (_table(nodes, scale, columns, parsed, info) for nodes, scale in trees)
    for group in in_groups(tables, NODES_TOGETHER):
        joint = pl.concat(group, rechunk=True).with_columns(node=pl.int_range(pl.len()))
        joint = joint.with_columns(pl.col("parent_id") + pl.col("node") - pl.col("node_id"))
        leaves = joint.filter(pl.col("feature").is_null()).select("node", "n_rows", "weight", "answer")
        if info.classes is None:
            ending = leaves.rename({"answer": "mean"}).with_columns(impurity=0.0)
        else:
            ending = leaves.with_columns(actual=pl.lit(info.classes).implode()).explode("answer", "actual")
            ending = ending.with_columns(pl.col("weight") * pl.col("answer")).drop("answer")
            ending = ending.filter(pl.col("weight") > 0)
        tally = Tally(info.impurity)
        reaching = with_ancestors(ending, joint["parent_id"], joint["depth"], tally.pooled)
        counts = tally.by_node(reaching).drop("node", "n_rows")
        nodes = joint.drop("node", "answer").with_columns(class_counts=None).with_columns(counts)
        for tree in trees_of(completed(nodes, joint["parent_id"].cast(pl.UInt32), info)):
            yield tree.packed() if info.traits.is_member else tree


def _table(
    nodes: Nodes, scale: float, columns: list[Column], parsed: Parsed, info: ModelInfo
) -> pl.DataFrame:
    """A tree's branches, with each node's `n_rows` and `gain`, and each leaf's `weight` and `answer`."""
    n_rows, weight, gain = nodes["data_count"], nodes["sum_hess"], nodes["gain"]
    weight = weight if weight.any() else n_rows if n_rows.any() else np.ones(len(weight))
    if info.classes is None:
        answer = nodes["leaf_value"].astype(np.float64) * scale
    else:
        answer = np.zeros((len(weight), len(info.classes)))
        answer[nodes.leaves] = nodes.leaf_vectors(len(info.classes))
    return branches_of(nodes, columns, parsed.reading).with_columns(
        node_id=pl.int_range(pl.len()),
        n_rows=pl.Series(n_rows).cast(pl.Int64),
        weight=np.maximum(weight.astype(np.float64), _LEAST_WEIGHT),
        gain=gain / weight[0] if info.traits.is_boosted else gain,  # Boosting's is for a unit of the weight.
        answer=answer,
    )
