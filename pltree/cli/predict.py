"""pltree predict"""

from argparse import ArgumentParser, Namespace

import polars as pl
import polars.selectors as cs

from pltree.cli.inputs import (
    add_data,
    add_names,
    add_tree,
    as_tree,
    column_names,
    load_model,
    open_data,
    own_columns,
)
from pltree.cli.outputs import add_output, open_output
from pltree.dataset.columns import check_columns
from pltree.dataset.conversions import as_fitted, with_labels
from pltree.errors import OptionError, SchemaError
from pltree.io.csv.source import CsvSource
from pltree.model.transform import rows_of
from pltree.models import AnyFitted, RuleSet

SUMMARY = "Add a tree's predictions to data of any size."
EXAMPLES = """
  pltree predict tree.parquet data/penguins.parquet --output scored.parquet
  pltree predict tree.parquet data/penguins.parquet --keep island --proba"""


def add_arguments(parser: ArgumentParser) -> None:
    add_tree(parser)
    add_output(parser, "a .parquet, .arrow or .csv file (default: CSV on standard output)")
    add_names(parser, "--keep", "the columns to copy from the data (default: all)")
    parser.add_argument("--name", default="prediction", help="the new column's name (default: prediction)")
    parser.add_argument("--proba", action="store_true", help="add a column proba_CLASS for each class")
    parser.add_argument("--leaf-id", action="store_true", help="add leaf_id, the node at which each row ends")
    parser.add_argument("--explain", action="store_true", help="add explanation, each row's path as text")
    parser.add_argument(
        "--fired", action="store_true", help="add fired, the rules of a set that cover each row"
    )
    add_data(parser)


def run(arguments: Namespace) -> None:
    model = load_model(arguments)
    answers = [model.predict().alias(arguments.name)]
    answers += [model.predict_proba().name.prefix_fields("proba_").struct.unnest()] if arguments.proba else []
    answers += [as_tree(model, "--leaf-id").leaf_id()] if arguments.leaf_id else []
    answers += [as_tree(model, "--explain").explain()] if arguments.explain else []
    answers += [_fired(model)] if arguments.fired else []

    with open_output(arguments) as output:
        source, features = open_data(arguments), model._model.tested_features
        check_columns(features, as_fitted(source, features).schema)
        needed = [feature.name for feature in features]
        kept = column_names(arguments.keep or own_columns(source.schema), source.schema)
        if isinstance(source, CsvSource):  # What is only copied stays as written: 007 is not 7.
            source.read_as(dict.fromkeys(set(source.stored) - set(needed), pl.String()))
        rows = with_labels(source, needed).lazy(list(dict.fromkeys(kept + needed)))
        # A column of the wrong type is refused here, before any output.
        rows, _ = rows_of(rows, features, "predict")
        _check_no_clash(kept, [name for each in answers for name in rows.select(each).collect_schema()])
        output.write_table(rows.select(cs.by_name(kept), *answers))


def _fired(model: AnyFitted) -> pl.Expr:
    """The rules that fire for each row, joined as text since CSV has no lists."""
    if not isinstance(model, RuleSet):
        raise OptionError(f"--fired is for a rule set, and this file holds {model!r}.")
    return model.fired().cast(pl.List(pl.String)).list.join(" ")


def _check_no_clash(kept: list[str], added: list[str]) -> None:
    names = pl.Series(kept + added)
    if (twice := names.filter(names.is_duplicated())).len():
        raise SchemaError(
            f"The output would have two columns named {twice[0]!r}. "
            "Choose the columns to copy with --keep, or rename the prediction with --name."
        )
