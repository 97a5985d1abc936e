"""The class probabilities that each node predicts."""

import polars as pl

from pltree.errors import OptionError
from pltree.nodes.columns import labels
from pltree.nodes.model import Model


def class_list(model: Model) -> pl.Series:
    if model.info.classes is None:
        raise OptionError("A regression tree has no classes or probabilities. Use predict().")
    return model.info.classes


def class_names(model: Model) -> list[str]:
    """The classes as text, which name the fields of `proba`."""
    classes = class_list(model)
    return pl.select(labels(pl.lit(classes), classes.dtype, classes.dtype)).to_series().to_list()


def class_shares(model: Model) -> pl.DataFrame:
    """`node`, `class_id` and `share` for the classes present at each node. An empty leaf has its parent's."""
    classes, counts = class_list(model), pl.col("class_counts")
    source = pl.when(counts.list.len() > 0).then("node_id").otherwise("parent_id")
    return (
        model.nodes.select(counts.gather(source), node="node_id")
        .with_columns(total=counts.list.eval(pl.element().struct.field("weight")).list.sum())
        .explode("class_counts")
        .unnest("class_counts")
        .join(classes.to_frame("label").with_row_index("class_id"), on="label", maintain_order="left")
        .select("node", "class_id", share=pl.col("weight") / pl.col("total"))
    )


def spread_classes(shares: pl.DataFrame, index: str, length: int, names: list[str]) -> pl.Series:
    """Long `shares` as a struct with a field for each class, and zero where nothing is listed."""
    place = shares["class_id"].cast(pl.Int64) * length + shares[index]
    flat = pl.zeros(length * len(names), eager=True).scatter(place, shares["share"])
    return pl.DataFrame({name: flat.slice(k * length, length) for k, name in enumerate(names)}).to_struct()
