"""The one place that calls pandas."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from graphedit.errors import GraphEditError

if TYPE_CHECKING:
    from pandas import DataFrame


def frame(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> DataFrame:
    try:
        import pandas
    except ImportError as error:
        raise GraphEditError(
            "to_dataframe() needs pandas. Install it with: pip install pandas"
        ) from error
    return pandas.DataFrame(list(rows), columns=list(columns))
