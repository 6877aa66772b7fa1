"""Working out the types of tensors that have none yet, from what lies upstream.

Each tensor is inferred twice over: from proved facts alone, and from those that are believed.
Where no declaration upstream has added anything, the two are one, and cost one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from graphedit.core.infer import assumptions, beliefs, control_flow, operators, user_rules
from graphedit.core.infer.labels import labelled
from graphedit.core.ir import constants, scopes
from graphedit.core.ir.load import load_like
from graphedit.core.ir.memo import Types
from graphedit.ops import facts, registry
from graphedit.ops.facts import UNKNOWN, Fact
from graphedit.storage.arrays import Weight
from graphedit.symbolic import substitute
from graphedit.symbolic.solve import eliminate

if TYPE_CHECKING:
    from onnx import NodeProto

    from graphedit.core.infer.operators import Given
    from graphedit.core.ir.changes import Recipe
    from graphedit.core.ir.state import Declaration, Slots
    from graphedit.node import Node
    from graphedit.tensor import Tensor

    Inputs = Sequence[Tensor | None]
    Former = Mapping[Tensor, Recipe | Weight | None]

NOTHING_KNOWN = Types(UNKNOWN, UNKNOWN, UNKNOWN)
# Bounds the memory of one job, and ends a run that is a cycle.
_LONGEST_RUN = 1024


class LostSourceError(Exception):
    """What a tensor was computed from before an edit cannot be told."""


def fill(target: Tensor, former: Former = MappingProxyType({})) -> Types:
    """Infer `target` and what it needs, without recursion. A cycle reads as unknown.

    Tensors in `former` are inferred from what they were once computed from.
    """
    # Under the tensors that it needs, a job waits on the stack as a function and its arguments.
    stack: list[Any] = [target]
    entered: set[Tensor] = set()
    while stack:
        item = stack.pop()
        if item.__class__ is tuple:
            item[0](*item[1:])
        elif item is not None and item._types is None and item not in entered:
            entered.add(item)
            stack += _job_for(item, former)
    return target._types or NOTHING_KNOWN


def _job_for(tensor: Tensor, former: Former) -> tuple[object, ...]:
    """The job that infers the tensor, and then the tensors that it needs."""
    node = tensor._producer
    if tensor not in former:
        if node is None and tensor._input is None and tensor._weight is not None:
            return ((_infer_constant, tensor, tensor._weight),)
        if node is None or node._bodies:
            return (_infer_any, tensor), *needs_of(tensor)
        source: Recipe | Weight | None = node, node._proto, node._inputs, node._outputs
    else:
        source = former[tensor]
    if source is None:
        raise LostSourceError
    if isinstance(source, Weight):
        return ((_infer_constant, tensor, source),)
    if len(source[2]) == 1 and len(run := _run_up_from(tensor, former)) > 1:
        return (_infer_run, run), run[-1][2][0]
    return (_infer_outputs, tensor, source, former), *source[2]


def _infer_any(tensor: Tensor) -> None:
    for result, types in before_declarations(tensor):
        result._types = result._types or concluded(result, types)


def _infer_constant(tensor: Tensor, weight: Weight) -> None:
    tensor._types = concluded(tensor, of_constant(weight))


def _infer_outputs(tensor: Tensor, recipe: Recipe, former: Former) -> None:
    for output, types in zip(recipe[3], of_node(*recipe), strict=False):
        # Another output may have had another source.
        if output is tensor or (output and output._types is None and output not in former):
            output._types = concluded(output, types)


def _run_up_from(tensor: Tensor | None, former: Former) -> list[Recipe]:
    """The nodes before the tensor, last first, that have one input, one output and no settings."""
    run: list[Recipe] = []
    for _ in range(_LONGEST_RUN):
        if tensor is None or tensor._types is not None:
            break
        recipe: Any
        if tensor in former:
            if (recipe := former[tensor]).__class__ is not tuple:
                break
        elif (node := tensor._producer) is None:
            break
        else:
            recipe = node, node._proto, node._inputs, node._outputs
        _, proto, inputs, outputs = recipe
        if len(inputs) != 1 or len(outputs) != 1 or proto.domain or proto.attribute:
            break
        run.append(recipe)
        tensor = inputs[0]
    return run


def _infer_run(run: list[Recipe]) -> None:
    """Most such nodes hand their input's types on. That is asked once for each operator."""
    current, handing_on = NOTHING_KNOWN, set[str]()
    for node, proto, inputs, outputs in reversed(run):
        (tensor,) = outputs
        assert tensor is not None
        types = current
        if node._op_type not in handing_on:
            (found,) = of_node(node, proto, inputs, outputs)[:1]
            if found != current or node._graph._doc.functions:
                types = found
            else:
                handing_on.add(node._op_type)
        if tensor._info or tensor._exports:
            types = concluded(tensor, types)
        if types is not current:
            current = types
            handing_on.clear()
        tensor._types = types


def lacks_input_types(node: Node) -> bool:
    for tensor in node._inputs:  # noqa: SIM110 - It runs for each edited node, and any() is slower.
        if tensor is not None and tensor._types is None:
            return True
    return False


def needs_of(tensor: Tensor) -> Sequence[Tensor | None]:
    """What a tensor's type follows from. A body's input follows from its owner's inputs."""
    if (node := tensor._producer) is not None:
        returned = [port.tensor for body in scopes.bodies(node) for port in body._outputs]
        return (*node._inputs, *returned) if returned else node._inputs
    owner = tensor._graph._owner if tensor._input else None
    return () if owner is None else owner._inputs


def before_declarations(tensor: Tensor) -> list[tuple[Tensor, Types]]:
    """For the tensor and its node's other outputs. What they need must have been inferred."""
    node, owner = tensor._producer, tensor._graph._owner
    if node is not None:
        found = (
            _of_owner(node)
            if node._bodies
            else of_node(node, node._proto, node._inputs, node._outputs)
        )
        return [(t, types) for t, types in zip(node._outputs, found, strict=False) if t is not None]
    if tensor._weight is not None and not constants.is_overridable(tensor):
        return [(tensor, of_constant(tensor._weight))]
    if tensor._input is None or scopes.is_function(tensor._graph):
        return [(tensor, NOTHING_KNOWN)]
    if tensor._graph._outer is None:
        return [(tensor, _of_model_input(tensor, tensor._input.declaration))]
    if owner is None:
        return [(tensor, NOTHING_KNOWN)]
    index = [port.tensor for port in tensor._graph._inputs].index(tensor)
    proved, believed = facts_of(owner._inputs)
    sure, inferred = (
        control_flow.body_input(owner, owner._proto, index, given) for given in (proved, believed)
    )
    return [(tensor, _joined(tensor, sure, inferred, believed[index : index + 1]))]


def of_constant(weight: Weight) -> Types:
    fact = facts.from_constant(weight.proto)
    return Types(fact, fact, fact)


def _of_model_input(tensor: Tensor, declaration: Declaration) -> Types:
    """Its declaration is the model's contract with its callers, and all proofs start there."""
    fact = facts.from_type(declaration.proto.type)
    if values := eliminate(assumptions.in_force(tensor._graph._doc)):
        fact = facts.map_dims(fact, lambda size: size and substitute(size, values))
    if not fact.is_typed and tensor._weight is not None:
        fact = Fact(*facts.from_constant(tensor._weight.proto).type)
    fact = labelled(fact, tensor, facts.FED)
    return Types(fact, fact, UNKNOWN)


def facts_of(tensors: Sequence[Tensor | None]) -> tuple[Given, Given]:
    """The proved facts and the believed ones: one tuple, if they are the same."""
    if len(tensors) == 1 and (only := tensors[0]) is not None and (types := only._types):
        given: Given = (types.believed,)
        return given if types.proved is types.believed else (types.proved,), given
    believed: list[Fact | None] = []
    are_same = True
    for tensor in tensors:
        if tensor is None:
            believed.append(None)
        else:
            types = tensor._types or NOTHING_KNOWN
            believed.append(types.believed)
            if types.proved is not types.believed:
                are_same = False
    given = tuple(believed)
    if are_same:
        return given, given
    return tuple(
        [None if t is None else (t._types or NOTHING_KNOWN).proved for t in tensors]
    ), given


def of_node(node: Node, proto: NodeProto, inputs: Inputs, outputs: Slots) -> Sequence[Types]:
    """For a node without bodies, as it is or as it once was."""
    proved, believed = facts_of(inputs)
    if registry.has_user_functions and (infer := constants.entry_of(node).infer) is not None:
        if node._key < 0 or tuple(inputs) != tuple(node._inputs) or proto is not node._proto:
            raise LostSourceError
        inferred = user_rules.output_facts(node, infer, believed)
        sure = inferred if proved is believed else [Fact(f.elem, is_opaque=True) for f in inferred]
        return _all_joined(outputs, sure, inferred, believed)
    found = operators.infer(node, proto, proved, outputs)
    if found.outcome.presumed:
        node._graph._doc.memo.presumptions.note(found.outcome.presumed, outputs)
    if proved is believed:
        if found.types is not None:
            return found.types
        return _all_joined(outputs, found.outcome.outputs, found.outcome.outputs, believed)
    inferred = operators.infer(node, proto, believed, outputs).outcome.outputs
    return _all_joined(outputs, found.outcome.outputs, inferred, believed)


def _of_owner(node: Node) -> Sequence[Types]:
    given = facts_of(node._inputs)
    returned = [facts_of([port.tensor for port in body._outputs]) for body in scopes.bodies(node)]
    sure, inferred = (
        control_flow.outputs(
            node, node._proto, given[side], [[f or UNKNOWN for f in r[side]] for r in returned]
        )
        for side in (0, 1)
    )
    return _all_joined(node._outputs, sure, inferred, given[1])


def _all_joined(
    outputs: Slots, proved: Sequence[Fact], inferred: Sequence[Fact], given: Given
) -> list[Types]:
    rows = zip(outputs, proved, inferred, strict=False)
    return [NOTHING_KNOWN if t is None else _joined(t, a, b, given) for t, a, b in rows]


def _joined(tensor: Tensor, proved: Fact, inferred: Fact, given: Given) -> Types:
    proved, inferred = labelled(proved, tensor), labelled(inferred, tensor)
    believed = proved
    if inferred != proved:
        proved = proved._replace(elem=proved.elem or inferred.elem)
        believed = facts.fill_gaps(proved, inferred)
        if believed.dims == inferred.dims and inferred.values is not None:
            believed = believed._replace(values=inferred.values)
        believed = proved if believed == proved else believed
    inputs = tuple(fact and fact.type for fact in given) if inferred.is_opaque else ()
    return Types(proved, believed, inferred, inputs)


def concluded(tensor: Tensor, types: Types) -> Types:
    """With what the tensor's own declarations add."""
    if not (tensor._info or tensor._exports or tensor._input):
        return types
    if not (doc := tensor._graph._doc).journal.position:
        doc.memo.first_types[tensor._serial] = types
    proved, believed = types.proved, types.believed
    for declaration in beliefs.declarations(tensor):
        if declaration.forced and not is_fed(tensor):
            stated = still_stated(tensor, declaration, types)
            proved = facts.fill_gaps(proved, stated)
            believed = (
                stated if facts.conflict(believed, stated) else facts.refine(believed, stated)
            )
        elif not believed.is_complete:
            believed = facts.fill_gaps(believed, still_stated(tensor, declaration, types))
    if believed is types.believed and proved is types.proved:
        return types
    # A runtime refuses a model whose declared element types are wrong, so those count as proved.
    if not proved.is_typed:
        proved = facts.fill_gaps(proved, facts.without_shape(believed))
    proved, believed = labelled(proved, tensor), labelled(believed, tensor)
    return types._replace(proved=proved, believed=proved if believed == proved else believed)


def is_fed(tensor: Tensor) -> bool:
    """Whether nothing in the model gives it a value, so that no edit outdates its declaration."""
    return tensor._producer is None and tensor._weight is None and tensor._graph._owner is None


def may_be_outdated(tensor: Tensor, declaration: Declaration) -> bool:
    """False if that is plain without inferring anything."""
    basis, changes = declaration.basis, tensor._graph._doc.changes
    if basis is None or is_fed(tensor):
        return False
    return basis != tensor._serial or changes.all_retyped or tensor in changes.retyped


def outdated_basis(tensor: Tensor, declaration: Declaration, now: Types) -> Types | None:
    """What inference said when the declaration was made, if an edit has changed that."""
    if not may_be_outdated(tensor, declaration):
        return None
    if facts.from_type(declaration.proto.type).type == now.inferred.type:
        return None
    basis = declaration.basis
    then = _when_loaded(tensor, basis) if isinstance(basis, int) else basis
    return then if then is not None and beliefs.has_changed(then, now) else None


def _when_loaded(tensor: Tensor, serial: int) -> Types | None:
    doc = tensor._graph._doc
    if (first := doc.memo.first_types.get(serial)) is not None:
        return first
    if doc.memo.baseline_graph is None:
        doc.require_open()
        graph = load_like(doc.main, doc.original)
        graph._doc.memo.presumptions.may_be_zero |= doc.memo.presumptions.may_be_zero
        loaded = scopes.every_scope(graph)
        doc.memo.baseline = {t._serial: t for scope in loaded for t in scopes.tensors_of(scope)}
        doc.memo.baseline_graph = graph
    twin = doc.memo.baseline.get(serial)
    return None if twin is None else fill(twin)


def still_stated(tensor: Tensor, declaration: Declaration, now: Types) -> Fact:
    """As much of a declaration as no edit has put in doubt."""
    stated = beliefs.read(declaration, tensor._graph._doc)
    then = outdated_basis(tensor, declaration, now) if stated.is_typed else None
    if then is None:
        return stated
    is_output = bool(tensor._exports) or declaration.quiet
    return beliefs.what_remains(stated, then.inferred, now.inferred, is_output=is_output)
