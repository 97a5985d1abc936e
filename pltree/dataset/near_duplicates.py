"""*Twins*: labels that differ but may mean the same.

Two Unicode forms of one text do mean the same, and are merged. 'Yes' and 'yes ' only may, and get a warning.
"""

import unicodedata

import polars as pl

from pltree.dataset.unicode_forms import merged_forms, other_forms
from pltree.errors import warn

_NEW_LABELS_CHECKED = 1000  # In each batch. A column with more is an ID, and a loop over it would be slow.
# Word processors curl quotes and lengthen dashes as they are typed.
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def in_one_form(labels: pl.Series) -> tuple[pl.Series, dict[str, str]]:
    """Distinct labels without those that are another Unicode form of one of them, and what those stand for.

    A label that the data has in one form keeps it, so that a predicted class equals the data's own.
    """
    merged = merged_forms(labels.to_list()) if labels.dtype == pl.String else {}
    return labels.filter(~labels.is_in(list(merged))) if merged else labels, merged


def warn_about_twins(name: str, labels: pl.Series) -> None:
    seen: dict[str, str] = {}
    for label in labels.to_list() if labels.dtype == pl.String else []:
        if (twin := seen.setdefault(_plain(label), label)) != label:
            _warn(name, f"{twin!a} and {label!a}")
            return


class KnownLabels:
    """The labels that a tree has for one column. Warns once if new data has a twin of one."""

    def __init__(self, name: str, labels: pl.Series) -> None:
        self.name = name
        self._labels = pl.concat([labels, pl.Series(list(other_forms(labels)), dtype=pl.String)])
        self._by_plain_form = {_plain(label): label for label in labels}

    def check(self, values: pl.Series) -> None:
        if not self._by_plain_form:
            return
        found = values.alias("label").unique().drop_nulls().cast(pl.String)
        for label in found.filter(~found.is_in(self._labels.implode())).bottom_k(_NEW_LABELS_CHECKED).sort():
            if (twin := self._by_plain_form.get(_plain(label))) is not None:
                _warn(self.name, f"{twin!a} in the tree and {label!a} here")
                self._by_plain_form.clear()


def _plain(label: str) -> str:
    plain = unicodedata.normalize("NFKC", label).translate(_PLAIN_PUNCTUATION).strip().casefold()
    return plain[:-1] if plain.endswith(".") and plain.strip(".") else plain


def _warn(name: str, example: str) -> None:
    warn(
        f"The column {name!r} has labels that differ only in case or surrounding spaces, in a final full "
        f"stop, or in characters that look alike, such as {example}. They count as different labels."
    )
