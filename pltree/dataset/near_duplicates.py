"""Warnings about *near duplicates*: labels such as 'Yes' and 'yes ', which differ but may mean the same.

Two Unicode forms of one text do mean the same, so they are merged instead (see `unicode_forms.py`).
"""

import unicodedata

import polars as pl

from pltree.dataset.unicode_forms import other_forms
from pltree.errors import warn

_NEW_LABELS_CHECKED = 1000  # A batch with more new labels holds an ID, and a loop over all would be slow.
# Word processors curl quotes and lengthen dashes as they are typed.
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def warn_about_near_duplicates(name: str, labels: pl.Series) -> None:
    seen: dict[str, str] = {}
    for label in labels.to_list() if labels.dtype == pl.String else []:
        if (similar := seen.setdefault(_normalize(label), label)) != label:
            _warn(name, f"{similar!a} and {label!a}")
            return


class KnownLabels:
    """The labels that a tree has for one column. Warns once if new data nearly matches one."""

    def __init__(self, name: str, labels: pl.Series) -> None:
        self.name = name
        self._labels = pl.concat([labels, pl.Series(list(other_forms(labels)), dtype=pl.String)])
        self._by_plain_form = {_normalize(label): label for label in labels}

    def check(self, values: pl.Series) -> None:
        if not self._by_plain_form:
            return
        found = values.alias("label").unique().drop_nulls().cast(pl.String)
        for label in found.filter(~found.is_in(self._labels.implode())).bottom_k(_NEW_LABELS_CHECKED).sort():
            if (similar := self._by_plain_form.get(_normalize(label))) is not None:
                _warn(self.name, f"{similar!a} in the tree and {label!a} here")
                self._by_plain_form.clear()


def _normalize(label: str) -> str:
    plain = unicodedata.normalize("NFKC", label).translate(_PLAIN_PUNCTUATION).strip().casefold()
    return plain[:-1] if plain.endswith(".") and plain.strip(".") else plain


def _warn(name: str, example: str) -> None:
    warn(
        f"The column {name!r} has labels that differ only in case or surrounding spaces, in a final full "
        f"stop, or in characters that look alike, such as {example}. They count as different labels."
    )
