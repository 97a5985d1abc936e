"""The composed and the decomposed Unicode form of a label, which count as one label."""

import unicodedata
from collections.abc import Iterable

from pltree.dataset.feature import Feature


def other_forms(known: Iterable[object]) -> dict[str, str]:
    """Map each composed or decomposed Unicode form that is not itself known to the known label it spells.

    Labels are matched through this table, since normalising every row would cost ten times the match.

    >>> print(ascii(other_forms(["pay\xe9", "due"])))
    {'paye\u0301': 'pay\xe9'}
    """
    own = _accented(known)
    return {form: label for label in sorted(own) for form in _forms(label) if form not in own}


def merged_forms(found: Iterable[object]) -> dict[str, str]:
    """Map each label that is only another form of one of these labels to the one that stands for it.

    The composed form stands for the decomposed one. A label in neither form stands for both, since
    `other_forms` could not find it from them.
    """
    own = _accented(found)
    merged = {
        label: nfc for label in own if (nfc := unicodedata.normalize("NFC", label)) != label and nfc in own
    }
    for label in sorted(own):
        if label not in (forms := _forms(label)):
            merged.pop(label, None)
            merged |= {form: label for form in forms if form in own}
    return merged


def forms_of(feature: Feature, known: Iterable[object]) -> dict[str, str]:
    """The `other_forms` of a feature's labels. An ordinal Enum has only the labels that it declares."""
    return other_forms(known) if feature.nominal and not feature.has_both_forms else {}


def _accented(labels: Iterable[object]) -> set[str]:
    return {label for label in labels if isinstance(label, str) and not label.isascii()}


def _forms(label: str) -> list[str]:
    """List a label's composed and decomposed forms.

    An ASCII form, as K is of the Kelvin sign, is left out, so that ASCII labels can always be skipped.
    """
    forms = unicodedata.normalize("NFC", label), unicodedata.normalize("NFD", label)
    return [form for form in forms if not form.isascii()]
