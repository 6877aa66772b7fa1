"""What `verify` says of two models, as text."""

import warnings

import numpy as np

import graphedit as ge
from tests.support import model


def said(edited, reference, *args, **options):
    """`"error: ..."`, `"warning: ..."`, or nothing for a silent pass."""
    edited = edited if isinstance(edited, ge.Graph) else ge.load(edited)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ge.VerificationWarning)
        try:
            edited.verify(reference, *args, **options)
        except ge.VerificationError as error:
            return f"error: {error}"
    return " ".join(f"warning: {each.message}" for each in caught)


def variants(text, *changes, weights=None, changed=None, **options):
    """The model with each `(old, new)` of `changes` made in its text, and the model as it is."""
    edited = text
    for old, new in changes:
        assert old in edited
        edited = edited.replace(old, new)
    ours, theirs = ({k: np.asarray(v) for k, v in (w or {}).items()} for w in (weights, changed))
    return model(edited, **options, **ours | theirs), model(text, **options, **ours)


def altered(array, where, value):
    array = array.copy()
    array[where] = value
    return array
