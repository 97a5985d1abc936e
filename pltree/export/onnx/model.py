"""The whole ONNX model: its inputs, how its members are combined, and its outputs."""

import json
from functools import partial, reduce
from typing import Any

import onnx
import polars as pl
from onnx import TensorProto, helper

from pltree.errors import LimitError, OptionError
from pltree.export.onnx.graph import BOOL, DOUBLE, INT64, STRING, Graph, Value
from pltree.export.onnx.inputs import check_text, read_inputs
from pltree.export.onnx.members import Members
from pltree.export.onnx.trees import Root, end_nodes, sum_over_trees
from pltree.export.plain import Plain, to_plain
from pltree.model.base import Model

OPSETS = {"": 18, "ai.onnx.ml": 5}
# The graph needs only version 10. But before 1.24, onnxruntime's `TreeEnsemble` can give wrong answers with
# no error, and those releases refuse a model of this version.
IR_VERSION = 12
_OUTPUTS = ("prediction", "proba")


def to_onnx(model: Model, missing: str) -> onnx.ModelProto:
    if not isinstance(missing, str):
        raise OptionError(f"missing is the text that stands for a missing label, not {missing!r}.")
    features, plain = model.tested_features or model.info.features[:1], to_plain(model)
    n_classes = 0 if model.info.classes is None else len(model.info.classes)
    graph = Graph(_free_prefix([feature.name for feature in features]))
    inputs = read_inputs(graph, features, plain, missing)
    members = Members(graph, inputs, n_classes)

    outputs: list[tuple[Value, int, list[Any]]]
    if n_classes:
        label, shares = _classified(members, plain)
        outputs = [(*_labelled(graph, model, graph.flat(label)), ["N"]), (shares, DOUBLE, ["N", n_classes])]
    else:
        dtype: int = TensorProto.FLOAT if plain["is_float32"] else DOUBLE
        outputs = [(graph.cast(graph.flat(_number(members, plain)), dtype), dtype, ["N"])]
    declared = []
    for name, (value, dtype, shape) in zip(_OUTPUTS, outputs, strict=False):
        graph.nodes.append(helper.make_node("Identity", [value], [name]))
        declared.append(helper.make_tensor_value_info(name, dtype, shape))
    whole = helper.make_model(
        helper.make_graph(graph.nodes, "pltree", inputs.declared, declared, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="pltree",
    )
    classes = json.dumps(model.info.class_names if n_classes else None)
    helper.set_model_props(whole, {"target": model.info.target, "classes": classes, "missing": missing})
    return whole


def _free_prefix(names: list[str]) -> str:
    """A prefix for the graph's own names, with which none of the features' `names` begins."""
    if not names:
        raise LimitError("An ONNX model needs an input, and this model has no features.")
    if taken := [name for name in names if check_text(name) in ("", *_OUTPUTS)]:
        raise LimitError(f"An ONNX input cannot be named {taken[0]!r}. Rename that feature and fit again.")
    return "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in names))


def _number(members: Members, plain: Plain) -> Value:
    graph, total = members.graph, _sums(members, plain)
    if plain["combination"] == "mean":
        return graph.op("Div", total, float(len(plain["members"])))
    return graph.op("Exp", total) if plain["combination"] == "exp" else total


def _sums(members: Members, plain: Plain) -> Value:
    """A column for each score, to which the trees add in turn."""
    graph, start = members.graph, plain.get("start") or [0.0]
    roots = (
        Root(tree["tests"], 0, index % len(start), tree["answers"].__getitem__)
        for index, tree in enumerate(plain["members"])
    )
    return graph.op("Add", sum_over_trees(graph, members.inputs, roots), graph.doubles(start))


def _classified(members: Members, plain: Plain) -> tuple[Value, Value]:
    """The position of each row's class, and its probabilities."""
    graph, op, combination = members.graph, members.graph.op, plain["combination"]
    answers = map(members.answer, plain["members"])
    if combination is None:
        return next(answers)[:2]
    if combination == "softmax":
        scores = _sums(members, plain)
        if members.n_classes == 2:  # The one score is the second class's, and the first has 0.
            scores = op("Mul", scores, graph.doubles([0.0, 1.0]))
        amounts = op("Exp", op("Sub", scores, graph.across("ReduceMax", scores)))
    elif combination == "mean":
        # A leaf of the operator holds one number, so it gives the place of its probabilities in a table.
        places, ends = end_nodes(graph, members.inputs, plain["members"])
        shares = op("Gather", members.by_class([tree["shares"][node] for tree, node in ends]), places)
        amounts = op("ReduceSum", shares, graph.integers([1]), keepdims=0)
    else:
        votes = [op("Where", members.is_class(each.label), each.vote, 0.0) for each in answers]
        amounts = reduce(partial(op, "Add"), votes)
    shares = op("Div", amounts, graph.across("ReduceSum", amounts))
    return members.likeliest(shares, plain["decision"]), shares


def _labelled(graph: Graph, model: Model, position: Value) -> tuple[Value, int]:
    """Each row's class and its ONNX type: the class's own type where ONNX has one, and otherwise text."""
    classes = model.info.class_list
    if classes.dtype.is_float():
        return graph.op("Gather", graph.doubles(classes.to_list()), position), DOUBLE
    is_boolean = classes.dtype == pl.Boolean
    if is_boolean or (classes.dtype.is_integer() and not classes.cast(pl.Int64, strict=False).has_nulls()):
        dtype = BOOL if is_boolean else INT64
        return graph.cast(graph.op("Gather", graph.integers(classes.to_list()), position), dtype), dtype
    return graph.op("Gather", graph.texts(list(map(check_text, model.info.class_names))), position), STRING
