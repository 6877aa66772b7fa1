"""The core's maps, held against what the nodes and ports themselves say."""

import gc
from collections import Counter, defaultdict
from itertools import pairwise

from graphedit.core.ir import scopes
from graphedit.core.ir.slots import WideInputs


def assert_at_rest(g):
    """No step is open, and nothing is left as a step had set it."""
    doc = g._doc
    assert (doc.step, doc.guard, doc.site, doc.focus) == (None, None, None, None)
    assert (doc.editing, doc.memo.depth, doc.orphans) == (0, 0, [])
    assert (doc.journal.records, doc.journal.parts, doc.journal.held_bytes) == ([], [], 0)
    assert gc.isenabled()


def assert_sound(g):
    doc = g._doc
    for root in (doc.main, *doc.functions):
        family = list(scopes.all_scopes(root))
        nodes = [node for scope in family for node in scopes.ring(scope)]
        tensors = [tensor for scope in family for tensor in scopes.tensors_of(scope)]
        for scope in family:
            _assert_ordered(scope)
            _assert_ports_listed(scope)
            assert scope._alive and all(tensor._producer is None for tensor in scope._roots)
        _assert_indexed(root._names.nodes, nodes)
        _assert_indexed(root._names.tensors, tensors)
        _assert_wired(family, nodes, tensors)


def _assert_ordered(scope):
    nodes = scopes.ring(scope)
    assert scope._count == len(nodes)
    assert all(b._prev is a for a, b in pairwise([scope._ring, *nodes, scope._ring]))
    assert all(a._key < b._key for a, b in pairwise([scope._ring, *nodes]))
    for node in nodes:
        sources = [t._producer for t in scopes.reads(node) if t._graph is scope and t._producer]
        assert all(0 <= source._key < node._key for source in sources)


def _assert_ports_listed(scope):
    for ports in (scope._inputs, scope._outputs):
        assert [ports.place_of(port) for port in ports] == ports.places()
        assert len(ports._places) == len(ports)


def _assert_indexed(index, holders):
    listed = [(name, holder) for name in index.first for holder in index.holders(name)]
    assert Counter(listed) == Counter((holder._name, holder) for holder in holders if holder._name)
    assert index.others.keys() <= index.first.keys() and all(index.others.values())


def _assert_wired(family, nodes, tensors):
    uses, exports = defaultdict(set), defaultdict(list)
    for node in nodes:
        for tensor in scopes.present(node._inputs):
            uses[tensor].add(node)
        assert all(tensor._producer is node for tensor in scopes.present(node._outputs))
        assert all(b._owner is node and b._outer is node._graph for b in scopes.bodies(node))
        if isinstance(node._inputs, WideInputs):
            assert node._inputs.indices == WideInputs(node._inputs).indices
    for scope in family:
        for port in scope._outputs:
            exports[port.tensor].append(id(port))
    inputs = {port.tensor: port for scope in family for port in scope._inputs}
    assert {*uses, *exports} <= set(tensors)
    for tensor in tensors:
        assert tensor._alive and tensor._input is inputs.get(tensor)
        assert Counter(list(tensor._uses)) == Counter(uses[tensor])
        assert sorted(id(port) for _, port in tensor._exports) == sorted(exports[tensor])
