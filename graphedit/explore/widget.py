"""The explorer in a notebook: the one file that imports anywidget."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import anywidget
import traitlets

from graphedit.display.card import count, plain
from graphedit.edits.selection import Selection
from graphedit.errors import GraphEditError
from graphedit.explore import page
from graphedit.explore.exploration import Exploration

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.targets.target import TargetLike
    from graphedit.verify.pairing import ManyFeeds

_WATCH_SECONDS = 0.1


class Explorer(anywidget.AnyWidget):
    """A model, or a diff, to look around in. `Graph.explore` makes one."""

    _esm = page.script("widget.js")
    _css = page.styles()
    # As JSON, since ipywidgets would walk through every item of a dict.
    _data = traitlets.Unicode().tag(sync=True)
    _colours = traitlets.Unicode().tag(sync=True)
    _side = traitlets.Int().tag(sync=True)
    _selected = traitlets.List(traitlets.Unicode()).tag(sync=True)
    _is_outdated = traitlets.Bool().tag(sync=True)

    def __init__(self, exploration: Exploration) -> None:
        self._exploration = exploration
        self._sent: object = None
        self._loop: asyncio.AbstractEventLoop | None = None
        super().__init__(_side=exploration.side)
        self._publish()
        self.on_msg(self._receive)
        with suppress(RuntimeError):  # A script has no loop, and no view to keep up to date.
            self._loop = asyncio.get_running_loop()
            self._watch()

    @property
    def selection(self) -> Selection:
        """The nodes that are picked, in the graph's order. Set it to highlight some.

        It takes a selection, a node, names or `None`. In a diff it is of the side in sight.
        """
        return self._exploration.selection

    @selection.setter
    def selection(self, nodes: Node | str | Iterable[Node | str] | None) -> None:
        self._publish()
        self._exploration.select(nodes)
        side, selected = self._exploration.side, self._exploration.selected
        self._side, self._selected = side, selected

    def color_by(
        self, what: TargetLike, feeds: ManyFeeds = None, *, dims: Mapping[Any, Any] | None = None
    ) -> Self:
        """Colour by `"kind"`, `"cost"`, `"weights"`, `"activations"`, or a target's audit.

        `dims` gives the sizes for the cost. The activations are those on `feeds`, or on sampled
        inputs of those sizes.
        """
        self._exploration.update()
        self._exploration.colourings.choose(what, feeds, dims)
        self._publish()
        return self

    def save(self, path: str | os.PathLike[str]) -> Self:
        """Write one `.html` file that works offline, with the selection and the colours."""
        self._exploration.save(path)
        return self

    def __repr__(self) -> str:
        shown = self._exploration.data()["sides"][-1]
        return f"<Explorer of {plain(shown['title'])}: {count(len(shown['nodes']), 'node')}>"

    @traitlets.observe("_side", "_selected")
    def _take_over(self, change: traitlets.Bunch) -> None:
        setattr(self._exploration, change.name.removeprefix("_"), change.new)

    def _watch(self) -> None:
        """The loop runs between cells and callbacks, so a run of edits is noticed once."""
        if self.comm is not None and self._loop is not None:
            self._is_outdated = self._exploration.is_outdated or self._is_behind
            self._loop.call_later(_WATCH_SECONDS, self._watch)

    @property
    def _is_behind(self) -> bool:
        return self._sent is not self._exploration.data()["sides"]

    def _publish(self) -> None:
        exploration = self._exploration
        exploration.update()
        with self.hold_sync():
            if self._is_behind:
                self._data, self._sent = (
                    page.as_json(exploration.data()),
                    exploration.data()["sides"],
                )
            self._colours = page.as_json(exploration.colourings.shown())
            self._is_outdated = False

    def _receive(self, _: object, message: dict[str, Any], __: object) -> None:
        # JupyterLab delivers messages on a thread of their own, while a cell may be editing.
        if self._loop is None:
            self._answer(message)
        else:
            self._loop.call_soon_threadsafe(self._answer, message)

    def _answer(self, message: dict[str, Any]) -> None:
        try:
            if message["ask"] == "spread":
                answer = self._exploration.spread(message["side"], message["tensor"])
                self.send({"ticket": message["ticket"], "answer": answer})
            elif message["ask"] == "colours":
                self._exploration.update()
                self._exploration.colourings.choose_listed(message["name"])
                self._publish()
            else:
                self._publish()
        except GraphEditError as error:
            answer = {"facts": [("values", str(error))]}
            self.send({"ticket": message.get("ticket"), "answer": answer, "complaint": str(error)})
