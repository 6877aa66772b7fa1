"""Verifying an edit that is about to end, for the edits that do so unasked."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.errors import RunError, VerificationError, warn
from graphedit.verify.pairing import ManyFeeds
from graphedit.verify.verify import RandomModelError, verify

if TYPE_CHECKING:
    from graphedit.graph import Graph


def confirm(graph: Graph, reference: Graph, feeds: ManyFeeds, editor: str, done: str) -> bool:
    """A model that was random or could not run before gives only a warning, and False.

    `editor` and `done` are words for the messages, such as "onnxsim" and "simplified".
    """
    try:
        verify(graph, reference, feeds)
        return True
    except RandomModelError as error:
        cause: Exception = error
    except VerificationError as error:
        message = f"{editor} changed the results, so nothing was {done}. {error}"
        raise VerificationError(message, error.first_divergence) from None
    except RunError as error:
        try:
            verify(reference, reference, feeds)
        except RunError:
            cause = error
        else:
            message = f"{editor} broke the model, so nothing was {done}. {error}"
            raise VerificationError(message) from None
    warn(f"The {done} model could not be compared with the original. {cause}")
    return False
