"""Cutting a model into stages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from graphedit.core.check import dump
from graphedit.core.infer import assumptions
from graphedit.core.ir import constants, order, reading, scopes
from graphedit.core.mutate import build, resizing
from graphedit.core.mutate.editing import edit
from graphedit.edits.files import require_model
from graphedit.errors import EditError, listing
from graphedit.ops import Trait
from graphedit.ops.facts import Fact
from graphedit.symbolic import Expr, spell, symbol
from graphedit.symbolic.conditions import Condition
from graphedit.transforms.extract import boundary_types, extract_part, rough_cut
from graphedit.transforms.passthrough import safe_stages
from graphedit.transforms.pipeline import Pipeline, Whole
from graphedit.transforms.quantized import units

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.reports.cuts import CutPoint
    from graphedit.tensor import Tensor, TensorLike


def static_tensors(graph: Graph) -> set[Tensor]:
    """Those that follow from constants alone. A stage makes its own, so they never cross a cut."""
    static = {t for t in scopes.roots(graph) if reading.is_initializer(t)}
    for node in order.nodes(graph):
        if static.issuperset(scopes.reads(node)) and not constants.is_random(node):
            static.update(scopes.present(node.outputs))
    return static


class Reads:
    """What a node's stage must take, or make with nodes of its own.

    A stage dequantizes for itself, so that integers cross and each quantized unit stays whole.
    Only the tensors in `ends`, and the outputs, are taken as they are.
    """

    def __init__(self, static: set[Tensor], ends: Iterable[Tensor] = ()) -> None:
        self.static, self.ends = static, set(ends)

    def is_shared(self, node: Node | None) -> bool:
        """Whether it is a DequantizeLinear that any stage may have a copy of."""
        if node is None or not units.is_dequantizer(node):
            return False
        is_end = node.output in self.ends or node.output.is_output
        return not is_end and self.static.issuperset(scopes.present(node.inputs[1:]))

    def __call__(self, node: Node) -> list[Tensor]:
        read = (
            tensor.producer.inputs[0]
            if tensor.producer and self.is_shared(tensor.producer)
            else tensor
            for tensor in scopes.reads(node)
        )
        return [tensor for tensor in dict.fromkeys(read) if tensor not in self.static]


def split(
    graph: Graph, *cuts: TensorLike | CutPoint | Iterable[TensorLike], passthrough: bool = True
) -> Pipeline:
    """Cut the model into `len(cuts) + 1` stages. A cut is a tensor, or a list of them.

    A stage has what its cut depends on and no earlier stage has, and only the weights that it uses.
    Every other tensor that crosses a cut is passed along too. With `passthrough=False`, a stage
    takes only what it reads, from the feeds or any earlier stage, and gives only what it makes.
    Of a quantized tensor the integers cross, unless the cut names its floats.

    >>> stages = ge.example().split("Softmax_0_output", passthrough=False)
    >>> stages[0].outputs.names, stages[1].inputs.names
    (['Softmax_0_output'], ['Softmax_0_output', 'x'])
    """
    static = static_tensors(require_model(graph, "split()"))
    named = [build.as_tensors(graph, getattr(cut, "tensor", cut)) for cut in cuts]
    for cut in named:
        if not cut or any(t.graph is not graph or t.producer is None or t in static for t in cut):
            raise EditError(
                f"Cannot cut at {listing(t.name for t in cut)}: a cut is what the main graph "
                "computes from its inputs. See cut_points()."
            )
    named.sort(key=lambda cut: max(scopes.position(t.producer) for t in cut if t.producer))
    plan = _Plan(graph, named, static)
    return _chained(plan) if passthrough else _direct(plan)


class _Plan:
    """Which stage each node is in. Those that need no input are in none."""

    def __init__(self, graph: Graph, cuts: list[list[Tensor]], static: set[Tensor]) -> None:
        self.graph, self.cuts, self.static, self.last = graph, cuts, static, len(cuts)
        self.reads = Reads(static, (tensor for cut in cuts for tensor in cut))
        self.stage: dict[Node, int] = {}
        for index, cut in enumerate([*cuts, graph.outputs]):
            nodes = [node for node in self.makers(cut) if node not in self.stage]
            if not nodes and cuts:
                raise EditError(
                    f"No node is left for the stage that ends at {listing(t.name for t in cut)}. "
                    "Choose cuts further apart, and before the outputs."
                )
            self.stage.update(dict.fromkeys(nodes, index))

    def makers(self, tensors: Iterable[Tensor]) -> list[Node]:
        """The nodes that it takes to compute these, in order."""
        found = {t.producer for t in scopes.ancestors(tensors) if t not in self.static}
        own = (node for node in found if node and not self.reads.is_shared(node))
        return sorted(own, key=scopes.position)

    def first_reader(self, tensor: Tensor) -> int:
        readers = list(scopes.dependents(tensor))
        readers += (
            r for n in readers[:] if self.reads.is_shared(n) for r in scopes.dependents(n.output)
        )
        return min((self.stage.get(node, self.last) for node in readers), default=self.last)

    def finish_outputs_early(self) -> None:
        """Make each output as soon as it can be, so that a cache stays with its layer."""
        ready = {t: index + 1 for index, cut in enumerate(self.cuts) for t in cut}
        ready |= {tensor: self.first_reader(tensor) for tensor in self.graph.inputs}
        for node, stage in self.stage.items():
            if stage == self.last:
                stage = max((ready.get(tensor, stage) for tensor in self.reads(node)), default=0)
            for tensor in scopes.present(node.outputs):
                ready.setdefault(tensor, stage)
        moved: dict[Node, int] = {}
        for index in reversed(range(self.last)):
            nodes = self.makers(t for t in self.graph.outputs if ready.get(t) == index)
            moved |= {node: index for node in nodes if self.stage[node] == self.last}
        if len(moved) < list(self.stage.values()).count(self.last):
            self.stage |= moved

    def measure_early(self) -> None:
        """Take a shape where the tensor is anyway, so that no stage is fed it for its sizes."""
        nodes = sorted(self.stage, key=scopes.position)
        measuring, left = _only_for_shapes(nodes), Counter(self.stage.values())
        homes: dict[Tensor, set[int]] = {}
        for node in (node for node in nodes if node not in measuring):
            for tensor in (*self.reads(node), *scopes.present(node.outputs)):
                homes.setdefault(tensor, set()).add(self.stage[node])
        for index, cut in enumerate(self.cuts):
            for tensor in cut:
                homes.setdefault(tensor, set()).add(index + 1)
        for node in (node for node in nodes if node in measuring):
            own = self.stage[node]
            places = [homes.get(tensor, set()) for tensor in self.reads(node)]
            shared = set(range(own + 1)).intersection(*places)
            if shared and own not in shared and left[own] > 1:
                self.stage[node] = max(shared)
                left[own] -= 1
            for tensor in scopes.present(node.outputs):
                homes.setdefault(tensor, set()).add(self.stage[node])


def _only_for_shapes(nodes: Sequence[Node]) -> set[Node]:
    """Shape and Size, and the nodes that nothing but these needs."""
    found: set[Node] = set()
    live = set(nodes)
    for node in reversed(nodes):
        outputs = scopes.present(node.outputs)
        readers = live.intersection(reader for t in outputs for reader in scopes.dependents(t))
        is_private = readers <= found and not any(tensor.is_output for tensor in outputs)
        if constants.entry_of(node).has(Trait.READS_SHAPE) or (readers and is_private):
            found.add(node)
    return found


def _chained(plan: _Plan) -> Pipeline:
    """Stages that each take exactly what the one before gives."""
    graph = plan.graph
    made_in: dict[Tensor, int] = dict.fromkeys(graph.inputs, 0)
    last_needed: dict[Tensor, int] = dict.fromkeys(graph.outputs, plan.last)
    for node, index in plan.stage.items():
        made_in.update(dict.fromkeys(scopes.present(node.outputs), index))
        last_needed.update((t, max(index, last_needed.get(t, 0))) for t in plan.reads(node))
    borders = [list(graph.inputs)]
    for index, cut in enumerate(plan.cuts):
        crossing = [t for t, made in made_in.items() if made <= index < last_needed.get(t, 0)]
        borders.append(list(dict.fromkeys([*cut, *crossing])))
    borders.append(list(graph.outputs))
    types = boundary_types(tensor for border in borders for tensor in border)
    stages = [extract_part(graph, starts, ends, types) for starts, ends in pairwise(borders)]
    return Pipeline(safe_stages(stages, [[t.name for t in border] for border in borders]))


def _direct(plan: _Plan) -> Pipeline:
    plan.finish_outputs_early()
    plan.measure_early()
    groups: list[list[Node]] = [[] for _ in range(plan.last + 1)]
    for node in sorted(plan.stage, key=scopes.position):
        groups[plan.stage[node]].append(node)
    cuts = [tensor for cut in plan.cuts for tensor in cut]
    return direct_stages(plan.graph, groups, plan.reads, plan.static, cuts)


def direct_stages(
    graph: Graph,
    groups: Sequence[Sequence[Node]],
    reads: Callable[[Node], Iterable[Tensor]],
    static: Container[Tensor],
    cuts: Sequence[Tensor] = (),
) -> Pipeline:
    """A stage for each group of nodes, which takes what they read and gives what they make.

    It also gets a copy of the nodes that lead from what `reads` names to a node's inputs.
    """
    stages = range(len(groups))
    made = [{t: None for node in nodes for t in scopes.present(node.outputs)} for nodes in groups]
    read = [{tensor for node in nodes for tensor in reads(node)} for nodes in groups]
    made[-1].update(dict.fromkeys(tensor for tensor in graph.outputs if tensor in static))
    taken = [read[index].difference(made[index]) for index in stages]
    wanted = set(graph.outputs).union(cuts, *taken)
    # The cuts lead, and the model's own inputs and outputs keep their order.
    listed = [*cuts, *graph.inputs, *graph.outputs, *(t for own in made for t in own)]
    ports = [tensor for tensor in dict.fromkeys(listed) if tensor in wanted]
    types = boundary_types(ports)
    parts = []
    for index in stages:
        starts, ends = ([t for t in ports if t in side[index]] for side in (taken, made))
        stage = extract_part(graph, starts, ends, types, rough_cut(graph, starts, ends, types))
        parts.append(_with_sizes_related(stage, [types[t] for t in starts if t.producer]))
    unread = set(graph.inputs).difference(*taken)
    inputs = {
        tensor.name: declaration.proto if tensor in unread else None
        for tensor, declaration in reading.input_ports(graph)
        if not reading.is_removed(tensor) and tensor.is_input
    }
    inner = frozenset(tensor.name for tensor in ports if not tensor.is_output)
    return Pipeline._of(parts, Whole(inputs, tuple(graph.outputs.names), inner))


def _with_sizes_related(stage: Graph, inputs: Iterable[Fact]) -> Graph:
    """In an input's declaration, `length + past` is only a name until it is assumed to be that."""
    doc = reading.document(stage)
    names = assumptions.input_symbols(doc)
    sizes = dict.fromkeys(size for fact in inputs for size in fact.dims or ())
    relations = [
        Condition(symbol(spell(size)), "==", size)
        for size in sizes
        if isinstance(size, Expr) and not size.is_leaf and size.is_named
        if spell(size) in names and all(leaf.name in names for leaf in size.leaves)
    ]
    if not relations:
        return stage
    with stage:
        with edit(stage, "assume"):
            resizing.store_assumptions(stage, [*assumptions.in_force(doc), *relations])
        return dump.copy(stage)
