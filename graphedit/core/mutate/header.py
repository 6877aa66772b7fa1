"""The parts of a model outside its graph: opset imports, IR version and metadata."""

from __future__ import annotations

from collections.abc import Container, Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

from onnx import IR_VERSION, FunctionProto, GraphProto, ModelProto, defs, helper

from graphedit.core.ir import scopes
from graphedit.core.mutate import primitives
from graphedit.core.mutate.editing import edit
from graphedit.errors import EditError, NotFoundError, suggestion
from graphedit.storage import wire

if TYPE_CHECKING:
    from graphedit.graph import Graph

DEFAULT_OPSET = 21
_DEFAULT_VERSIONS = {"": DEFAULT_OPSET, "ai.onnx.ml": 3}
Holder = ModelProto | GraphProto | FunctionProto


def least_ir_version(opset: int) -> int:
    """The first IR version for this opset in which a constant need not be an input."""
    newest = defs.onnx_opset_version()
    if not isinstance(opset, int) or not 1 <= opset <= newest:
        raise EditError(f"There is no opset {opset!r}. The installed onnx knows 1 to {newest}.")
    return max(4, first_ir_version(opset))


def first_ir_version(opset: int) -> int:
    """That of the onnx release that brought the opset."""
    return int(min((row[1] for row in helper.VERSION_TABLE if row[2] >= opset), default=IR_VERSION))


def _holder(scope: Graph) -> Holder:
    return scope._doc.header if scope is scope._doc.main else scope._proto


def _store(scope: Graph, holder: Holder) -> None:
    if isinstance(holder, ModelProto):
        primitives.set_header(scope._doc, holder)
    else:
        primitives.set_scope_proto(scope, holder)


def set_opset(root: Graph, domain: str, version: int) -> None:
    holder = wire.clone(_holder(root))
    assert not isinstance(holder, GraphProto)
    entries = [e for e in holder.opset_import if scopes.plain_domain(e.domain) == domain]
    for entry in entries or [holder.opset_import.add(domain=domain)]:
        entry.version = version
    _store(root, holder)


def set_ir_version(graph: Graph, version: int) -> None:
    doc = graph._doc
    if version == doc.header.ir_version:
        return
    if doc.header.ir_version <= 3 < version:
        # Listed as inputs, the constants would now be overridable.
        for scope in scopes.all_scopes(doc.main):
            fed = tuple(p for p in scope._inputs if p.tensor._alive and not p.tensor._weight)
            primitives.set_ports(scope, inputs=fed)
    header = wire.clone(doc.header)
    header.ir_version = version
    primitives.set_header(doc, header)


def import_domain(scope: Graph, domain: str, version: int | None) -> int:
    """The version of `domain` in force in this scope, importing it if need be."""
    current = scopes.opsets(scope).get(domain)
    if current is not None:
        if version not in (None, current):
            raise EditError(
                f"The graph imports version {current} of the domain {domain!r}, not {version}. "
                "Leave version= out."
            )
        return current
    main = scope._doc.main
    if version is None:
        version = scopes.opsets(main).get(domain, _DEFAULT_VERSIONS.get(domain, 1))
    if not isinstance(version, int) or version < 1:
        raise EditError(f"{version!r} is no version of the domain {domain!r}. Give 1 or more.")
    for root in (scopes.root_of(scope), main):
        if domain not in scopes.opsets(root):
            set_opset(root, domain, version)
    return version


def drop_imports(root: Graph, domains: Container[str]) -> None:
    holder = wire.clone(_holder(root))
    assert not isinstance(holder, GraphProto)
    kept = [entry for entry in holder.opset_import if entry.domain not in domains]
    if len(kept) < len(holder.opset_import):
        del holder.opset_import[:]
        holder.opset_import.extend(kept)
        _store(root, holder)


def keep_functions(scope: Graph, wanted: Container[Graph]) -> None:
    """Drop the model's other local functions."""
    doc = scope._doc
    if unwanted := [function for function in doc.functions if function not in wanted]:
        primitives.set_functions(doc, tuple(f for f in doc.functions if f in wanted))
        for function in unwanted:
            primitives.place_scope(function, None, alive=False)


class Metadata(MutableMapping[str, str]):
    """A scope's `metadata_props`. Each change is an undo step."""

    def __init__(self, scope: Graph) -> None:
        self._scope = scope

    def _entries(self) -> dict[str, str]:
        return {wire.text(e.key): wire.text(e.value) for e in _holder(self._scope).metadata_props}

    def __getitem__(self, key: str) -> str:
        return self._entries()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __len__(self) -> int:
        return len(self._entries())

    def __repr__(self) -> str:
        return repr({key: value[:200] + "..." * (len(value) > 200) for key, value in self.items()})

    def __setitem__(self, key: str, value: str) -> None:
        if not isinstance(key, str) or not isinstance(value, str):
            raise EditError(f"Metadata holds strings, not {key!r}: {value!r}. Convert with str().")
        holder = wire.clone(_holder(self._scope))
        entries = [entry for entry in holder.metadata_props if wire.text(entry.key) == key]
        for entry in entries or [holder.metadata_props.add()]:
            wire.set_text(entry, "key", key)
            wire.set_text(entry, "value", value)
        with edit(self._scope, f"metadata[{key!r}] = ..."):
            _store(self._scope, holder)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise _NoSuchKeyError(f"No metadata is named {key!r}.{suggestion(key, self)}")
        old = _holder(self._scope)
        holder = wire.clone(old, "metadata_props")
        holder.metadata_props.extend(e for e in old.metadata_props if wire.text(e.key) != key)
        with edit(self._scope, f"del metadata[{key!r}]"):
            _store(self._scope, holder)

    def update(self, *args: Any, **entries: str) -> None:
        with edit(self._scope, "metadata.update"):
            super().update(*args, **entries)

    def clear(self) -> None:
        with edit(self._scope, "metadata.clear"):
            super().clear()


class _NoSuchKeyError(NotFoundError, KeyError):
    pass
