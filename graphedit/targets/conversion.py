"""Moving a model to another opset, node by node. `ops/versions/` knows how each operator moves."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx import defs

from graphedit.core.infer import declarations, inference
from graphedit.core.ir import constants, order, reading, scopes
from graphedit.core.mutate import build, declaring, graft, header, primitives, wiring
from graphedit.edits.replace import Replacement
from graphedit.errors import EditError
from graphedit.ops import facts, schemas, versions
from graphedit.storage import arrays, wire
from graphedit.targets.drafting import Drafter, Plan

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node

# Before this opset, a Constant node holds only floats.
_CONSTANTS_OF_ANY_TYPE = 9


class BlockedNodesError(EditError):
    """Some nodes cannot move. `convert_opset` lowers those, or says it in full."""

    def __init__(self, causes: dict[Node, str]) -> None:
        node, cause = next(iter(causes.items()))
        super().__init__(f"{scopes.label(node)} cannot move: {cause.rstrip('.')}")
        self.causes = causes


def _roots(graph: Graph) -> list[Graph]:
    return [graph, *(function for function in reading.local_functions(graph) if function.opset)]


def require_convertible(graph: Graph, version: int) -> None:
    roots = _roots(graph)
    newest, source = defs.onnx_opset_version(), max(root.opset for root in roots)
    if source > newest:
        raise EditError(
            f"The model has opset {source}, and the installed onnx knows 1 to {newest}, so it "
            "cannot tell what changed. Upgrade onnx."
        )
    # Graphs that are kept as they were loaded, with the opset that they are read in.
    kept = [(info, graph.opset) for info in reading.model_header(graph).training_info]
    for root in roots:
        kept += [(a, root.opset) for a in getattr(reading.scope_proto(root), "attribute_proto", ())]
    for message, opset in kept:
        for node in wire.messages_in(message, "NodeProto"):
            steps = versions.steps(wire.text(node.op_type), opset, version)
            if not scopes.plain_domain(node.domain) and any(step.changes for step in steps):
                raise EditError(
                    f"A training graph or a function's default graph has a {node.op_type} node, "
                    f"which differs at opset {version}. Those graphs cannot be converted."
                )


class Conversion:
    """All nodes are planned before any changes, while their types can still be read."""

    def __init__(self, graph: Graph, version: int) -> None:
        self.graph, self.version, self.drafter = graph, version, Drafter(graph)
        self.plans: dict[Node, Plan] = {}
        # The planned nodes that onnx had no objection to.
        self.sound: list[Node] = []
        # Constant nodes that may be left without readers, with what blocks each, if anything.
        self.constants: dict[Node, str | None] = {}

    def run(self, ir_version: int) -> None:
        """Inside an edit, which has to be rolled back if this raises `BlockedNodesError`."""
        roots = _roots(self.graph)
        self._plan([root for root in roots if root.opset != self.version])
        with declaring.keeping_output_ranks(self.graph):
            header.set_ir_version(self.graph, ir_version)
            for root in roots:
                header.set_opset(root, "", self.version)
            self._carry_out()
        if self.plans:
            _state_what_scans_return(self.graph)

    def _plan(self, roots: list[Graph]) -> None:
        blocked: dict[Node, str] = {}
        for root in roots:
            for node in order.walk(root):
                if node.domain or node.function:
                    continue
                try:
                    self.plan_node(node, root.opset)
                except versions.BlockedError as error:
                    (self.constants if node.op_type == "Constant" else blocked)[node] = str(error)
        if blocked:
            raise BlockedNodesError(blocked)

    def plan_node(self, node: Node, opset: int) -> None:
        if node.op_type == "Constant" and constants.held_by_node(node) is None:
            self.constants[node] = None
        source = _last_valid_opset(node.op_type, opset)
        steps = versions.steps(node.op_type, source, self.version)
        if not steps:
            return
        _require_well_formed(node, source)
        if versions.takes_any_node(node.op_type, source, self.version):
            return
        draft = self.drafter.draft(node, source)
        if not any(step.changes for step in steps):  # Only its types have to be checked.
            versions.convert(draft, self.version)
            return
        plan = Plan(node, draft)
        for converted in versions.convert(draft, self.version):
            plan.add(converted)
        has_integers = any(w.data_type not in facts.FLOATS for w in plan.graph.initializer)
        if has_integers and self.version < _CONSTANTS_OF_ANY_TYPE and is_in_function(node):
            raise versions.BlockedError("it needs integer constants, which a function lacks there")
        self.plans[node] = plan
        if not inference.objection(node):
            self.sound.append(node)

    def _carry_out(self) -> None:
        blocked: dict[Node, str] = {}
        were_used = {node for node in self.constants if _is_used(node)}
        for node, plan in self.plans.items():
            with Replacement(node) as replacement:
                _carry_out(plan, replacement)
        for node, cause in self.constants.items():
            if not _is_used(node) and (cause or node in were_used):
                wiring.drop_unused(node)
            elif cause and not self._make_initializer(node):
                blocked[node] = cause
        for node in self.sound:
            if not node.is_removed and (problem := inference.objection(node)):
                blocked[node] = problem
        if blocked:
            raise BlockedNodesError(blocked)

    def _make_initializer(self, node: Node) -> bool:
        """Says whether it could. An initializer may have any type that its readers take."""
        held = constants.held_by_node(node)
        if held is None or self.version >= _CONSTANTS_OF_ANY_TYPE or is_in_function(node):
            return False
        dense = arrays.dense_part(held)
        if dense is not held or dense.data_type not in facts.ELEMS:
            return False
        with Replacement(node) as replacement:
            replacement.finish([build.loose_constant(node.graph, node.output.value, "value")])
        return True


class Crossing:
    """Asks of one node at a time whether it can move to an opset. It may be asked between edits."""

    def __init__(self, graph: Graph, version: int) -> None:
        self._graph, self._version = graph, version
        self._conversion: Conversion | None = None
        self._drafted_at = -1

    def blocker(self, node: Node) -> str | None:
        if node.domain or node.function or node.op_type == "Constant":
            return None
        if (opset := node.graph.opset) == self._version:
            return None
        # What a function's calls give it is worked out once, and knows nothing of later nodes.
        now = reading.document(self._graph).journal.version
        if self._conversion is None or (is_in_function(node) and now != self._drafted_at):
            self._conversion, self._drafted_at = Conversion(self._graph, self._version), now
        try:
            self._conversion.plan_node(node, opset)
        except versions.BlockedError as error:
            return str(error)
        return None


def _state_what_scans_return(graph: Graph) -> None:
    """onnxruntime needs those shapes, and may no longer infer them from the rewritten nodes."""
    for scan in graph.find("Scan"):
        for port in (port for body in scopes.bodies(scan) for port in reading.output_ports(body)):
            is_stated = port.declaration.proto.type.tensor_type.HasField("shape")
            if not is_stated and (known := declarations.shown(port.tensor)).dims is not None:
                declaring.declare(port.tensor, known)


def _is_used(node: Node) -> bool:
    return any(tensor and scopes.is_used(tensor) for tensor in node.outputs)


def is_in_function(node: Node) -> bool:
    return scopes.is_function(scopes.root_of(node.graph))


def _last_valid_opset(op_type: str, opset: int) -> int:
    """A node that outlived its operator, as an Upsample at opset 11, means what it last meant."""
    defined = schemas.versions(op_type)
    is_gone = len(defined) > 1 and opset >= defined[-1] and not schemas.latest(op_type)
    return defined[-1] - 1 if is_gone else opset


def _require_well_formed(node: Node, source: int) -> None:
    """A node from before its operator, as onnxruntime's LayerNormalization, is the first one."""
    is_users = ("", node.op_type) in schemas.defined and not schemas.lookup(node.op_type, source)
    if not source or is_users:
        raise versions.BlockedError("its own opset does not say what it computes")
    defined, count = schemas.versions(node.op_type), len(node.outputs)
    schema = schemas.definition(node.op_type, max([source, *defined[:1]]))
    given = list(reading.node_proto(node).attribute)
    if schema and source < schema.since:  # What it has besides is checked at the target.
        given = [a for a in given if a.name in schema.attributes]
    if problem := schema and schema.violation(node.inputs, count, given):
        raise versions.BlockedError(f"it is invalid already, as {node.op_type} {problem}")


def _carry_out(plan: Plan, replacement: Replacement) -> None:
    """A node that keeps its operator and its outputs is changed in place."""
    node, protos = replacement.node, plan.graph.node
    known = {f"in{index}": tensor for index, tensor in enumerate(node.inputs)}
    copier = graft.Graft(node.graph, known, replacement.prefix)
    for weight in plan.graph.initializer:
        copier.constant(weight)
    *earlier, last = protos
    outputs = [f"out{index}" if tensor else "" for index, tensor in enumerate(node.outputs)]
    is_in_place = plan.successor == len(earlier) and last.op_type == node.op_type
    if not is_in_place or list(last.output) != outputs:
        made = [copier.node(proto) for proto in protos]
        results = [copier.known.get(name) for name in outputs]
        replacement.finish(results, successor=made[plan.successor])
        return
    for proto in earlier:
        copier.node(proto)
    inputs = tuple(map(copier.resolve, last.input))
    if inputs != node.inputs:
        wiring.connect(node, inputs)
    if list(last.attribute) != list(reading.node_proto(node).attribute):
        primitives.set_attribute_protos(node, last.attribute)
