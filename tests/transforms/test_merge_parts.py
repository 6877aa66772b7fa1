"""What `merge` does with all that a model holds beside its nodes."""

import numpy as np
import onnx
import pytest

import graphedit as ge
from tests.support import CHAIN, floats, model, run


def sharded(name, devices):
    proto = model(CHAIN, ir=11)
    proto.configuration.add(name=name, num_devices=devices)
    use = proto.graph.node[0].device_configurations.add(configuration_id=name)
    use.sharding_spec.add(tensor_name="a", device=range(devices))
    return proto


@pytest.mark.parametrize(
    ("first", "names"),
    [
        (model(CHAIN), ["pair"]),
        (sharded("pair", 2), ["pair"]),
        (sharded("quad", 4), ["quad", "pair"]),
        (sharded("pair", 4), ["pair", "pair_2"]),
    ],
)
def test_device_configurations_are_kept(first, names):
    both = ge.merge(first, sharded("pair", 2), {"y": "x"}).to_model()
    devices = {entry.name: entry.num_devices for entry in both.configuration}
    assert (list(devices), both.ir_version) == (names, 11)
    uses = [(node, use) for node in both.graph.node for use in node.device_configurations]
    assert len(uses) == 1 + len(first.configuration)
    for node, use in uses:
        assert devices[use.configuration_id] == len(use.sharding_spec[0].device)
        assert use.sharding_spec[0].tensor_name == node.output[0]


def test_descriptions_and_the_graphs_metadata_are_kept():
    first, second = model(CHAIN, ir=10), model(CHAIN, ir=10)
    first.doc_string, second.doc_string, second.graph.doc_string = "one", "two", "inner"
    onnx.helper.set_metadata_props(first.graph, {"same": "s", "other": "1"})
    onnx.helper.set_metadata_props(second.graph, {"same": "s", "other": "2", "new": "n"})
    both = ge.merge(first, second, {"y": "x"}).to_model()
    assert (both.doc_string, both.graph.doc_string) == ("one\n\ntwo", "inner")
    entries = [(entry.key, entry.value) for entry in both.graph.metadata_props]
    assert entries == [("same", "s"), ("other", "1"), ("other_2", "2"), ("new", "n")]
    assert ge.merge(first, first, {"y": "x"}).to_model().doc_string == "one"


def test_training_graphs_that_are_left_out_get_a_warning():
    second = model(CHAIN)
    second.training_info.add().algorithm.name = "step"
    with pytest.warns(ge.VerificationWarning, match="training graphs"):
        assert len(ge.merge(model(CHAIN), second, {"y": "x"}).nodes) == 6


CUSTOM = "(float[N,4] x) => (float[N,4] y) { y = my.Op(x) }"
IN_FUNCTION = """(float[N,4] x) => (float[N,4] y) { y = local.F(x) }
    <domain: "local", opset_import: ["my": 1]> F (p) => (q) { q = my.Op(p) }"""


@pytest.mark.parametrize("text", [CUSTOM, IN_FUNCTION])
@pytest.mark.parametrize("step", [1, -1])
def test_two_versions_of_a_custom_domain_get_a_warning(text, step):
    models = [model(text, imports='"my": 1, "local": 1'), model(CUSTOM, imports='"my": 2')]
    with pytest.warns(ge.VerificationWarning, match="versions 1 and 2 of 'my'.*'Op'") as caught:
        both = ge.merge(*models[::step], {"y": "x"})
    assert {scope.opsets["my"] for scope in (both, *both.functions.values())} == {2}
    assert [warning.filename for warning in caught] == [__file__]


def test_a_version_that_no_node_has_is_raised_quietly():
    both = ge.merge(model(CHAIN, imports='"my": 1'), model(CUSTOM, imports='"my": 2'), {"y": "x"})
    assert both.opsets["my"] == 2


@pytest.mark.parametrize(("seed", "inputs"), [(0, 2), (1, 3)])
def test_each_model_keeps_its_own_defaults(seed, inputs):
    text = "(float[N,4] x, float[4] w) => (float[N,4] y) { y = Add(x, w) }"
    both = ge.merge(model(text, w=floats(4)), model(text, w=floats(4, seed=seed)), {"y": "x"})
    assert len(both.check().to_model().graph.input) == inputs
    expected = floats(2, 4) + floats(4) + floats(4, seed=seed)
    np.testing.assert_allclose(run(both, {"x": floats(2, 4)})[0], expected, atol=1e-6)
