"""Holding a node's attributes against a call's, however the opset spells them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import attributes, constants, reading
from graphedit.ops import schemas
from graphedit.ops.schemas import Schema
from graphedit.rewrite import defaults, values
from graphedit.rewrite.terms import Bound, Call, Capture, Term
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.rewrite.reasons import Reasons
    from graphedit.tensor import Tensor


def bind(
    call: Call, node: Node, bound: Bound, reasons: Reasons | None
) -> tuple[list[Any], list[Tensor | None], Bound] | None:
    """If the attributes fit: a term for each input, those inputs, and what is bound then.

    For a variadic call, the terms are only those of attributes that this opset has as inputs.
    """
    schema = constants.schema_of(node) or schemas.runtime_only(node.op_type, node.domain)
    # A second use of `**attrs` asks for what the first found.
    earlier = bound.get(call.others)
    terms, wanted = _spelled(call, node, schema, earlier)
    inputs: list[Tensor | None] = list(node.inputs)
    terms = [*terms, *[None] * (len(inputs) - len(terms))]
    inputs += [None] * (len(terms) - len(inputs))
    is_open = earlier is None and bool(call.others or call.family)
    extended = _attributes(call, node, schema, wanted, bound, reasons, is_open=is_open)
    if extended is None:
        return None
    # A rule for any element-wise operator would not know to carry Clip's bounds over.
    if is_open and (call.others or (call.family and call.family.members)):
        moved = {} if call.is_variadic else _take_settings(schema, terms, inputs, len(call.inputs))
        if call.others:
            others = {name: value for name, value in _own(node).items() if name not in wanted}
            others |= {name: tensor.value.tolist() for name, tensor in moved.items()}
            extended = {**extended, call.others: others}
    return terms, inputs, extended


def _own(node: Node) -> dict[str, Any]:
    """A body has one owner, so a new node gets a copy."""
    copies = node.to_proto().attribute if node.subgraphs else ()
    bodies = (each for each in copies if reading.attribute_bodies(node, each.name))
    return {**node.attrs, **{each.name: attributes.decode(each) for each in bodies}}


def _spelled(
    call: Call, node: Node, schema: Schema | None, earlier: dict[str, Any] | None
) -> tuple[Sequence[Any], dict[str, Any]]:
    if earlier or call.is_variadic:
        given, named = () if call.is_variadic else call.inputs, (earlier or {}) | call.attrs
        return schemas.respell(schema, given, named) if schema else (given, named)
    terms, wanted = call.spelled_for(schema)
    if schema is None or len(terms) <= schema.max_input:
        return terms, wanted
    # The pattern may spell out the default of an input that came later, such as Slice's steps.
    newest, given = schemas.latest(node.op_type, node.domain), call.inputs
    while newest and schema.max_input < len(given) <= len(newest.inputs):
        name, last = newest.inputs[len(given) - 1], given[-1]
        if schema.attribute_for_input(name) or isinstance(last, Term):
            break
        if not values.same_setting(node, name, last, None):
            break
        given = given[:-1]
    return schemas.respell(schema, given, call.attrs)


def _take_settings(
    schema: Schema | None, terms: list[Any], inputs: list[Tensor | None], first: int
) -> dict[str, Tensor]:
    """From slot `first` on, take out the constants that are attributes in other opsets."""
    taken = {}
    for slot, formal in list(enumerate(schema.inputs if schema else ()))[first : len(inputs)]:
        assert schema is not None
        name, tensor = schemas.FORMER_NAMES.get((schema.name, formal), formal), inputs[slot]
        is_setting = terms[slot] is None and schema.input_for_attribute(name) == slot
        if is_setting and tensor is not None and tensor.is_constant:
            taken[name], inputs[slot] = tensor, None
    return taken


def _attributes(
    call: Call,
    node: Node,
    schema: Schema | None,
    wanted: dict[str, Any],
    bound: Bound,
    reasons: Reasons | None,
    *,
    is_open: bool,
) -> Bound | None:
    own = {text(attribute.name): attribute for attribute in reading.node_proto(node).attribute}
    usual = attributes.defaults_of(schema) if schema else {}
    for name in {**wanted, **own}:
        is_reference = name in own and bool(own[name].ref_attr_name)
        if is_open and name not in wanted and not (is_reference and call.others):
            continue
        if name not in own:
            actual = attributes.decode(schema.defaults[name]) if schema and name in usual else None
        elif reading.attribute_bodies(node, name):
            actual = node.attrs[name]
        else:
            actual = attributes.decode(own[name])
        term = wanted.get(name)
        if is_reference:
            fits = False
        elif isinstance(term, Capture):
            # A tensor capture meets an attribute where this opset has one for that input.
            value = actual if term.is_attribute else np.asarray(actual) if name in own else None
            fits = value is not None or term.is_attribute or term.optional
            fits = fits and (term not in bound or agree(node, name, bound[term], value))
            bound = {term: value, **bound}
        elif isinstance(term, Term):
            fits = False
        elif term is None:
            fits = name not in own or _is_free(node, name, schema)
            fits = fits or _is_default(node, name, actual, usual)
        elif name not in own:
            fits = _is_default(node, name, term, usual)
        else:
            fits = values.same_setting(node, name, term, actual)
        if not fits:
            if reasons:
                reasons.wrong_attribute(bound, call, node, name, actual, wanted)
            return None
    return bound


def agree(node: Node | None, name: str, first: Any, second: Any) -> bool:
    """Whether a capture that stands for `first` can stand for `second`, which this node has."""
    if values.agree(first, second):
        return True
    given = first if second is None else second if first is None else None
    is_plain = isinstance(given, list | int | float | str)
    return node is not None and is_plain and defaults.is_default(node, name, given)


def _is_default(node: Node, name: str, value: Any, usual: Any) -> bool:
    is_usual = name in usual and (
        values.same_setting(node, name, value, usual[name])
        or values.same_setting(node, name, usual[name], value)
    )
    return is_usual or values.same_setting(node, name, value, None)


def _is_free(node: Node, name: str, schema: Schema | None) -> bool:
    """Whether a pattern that leaves this attribute out takes any value, as it has no default."""
    follows_from_weights = name == "kernel_shape" and "Conv" in node.op_type
    return follows_from_weights or (schema is not None and name in schema.required)
