"""The layout nodes that are left in each transformer, on an accelerator that convolves."""

import time

import graphedit as ge
from tests.differential.judge import gap
from tests.support import run
from zoo.inputs import feeds
from zoo.markdown import row, start

MODELS = ("dinov2", "whisper", "distilbert", "minilm", "e5", "smollm")
LAYOUT_NODES = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
TOLERANCE = 1e-3
WITHOUT_EINSUM = ge.targets.conv_npu.replace(
    ops=[*ge.targets.conv_npu.ops, "MatMul"], limits={}
).without("Einsum")


def allowance(g):
    """12 for the model's edges, and 2 for each cache that it gives back."""
    return 12 + 2 * sum(name.startswith("present.") for name in g.outputs.names)


def layout_nodes(g):
    return len(g.find(LAYOUT_NODES))


def layout(paths):
    headings = ["Optimized", "Conv by Conv", "Fitted", "Allowed", "Without Einsum", "Free sizes"]
    start("Layout", ["Model", *headings, "CPU s", "Error"])
    faults = []
    for name in [name for name in MODELS if name in paths]:
        path, fed = paths[name], feeds(name, full=True)
        expected = run(path, fed)
        counts, errors = _before(path, fed), []
        for target in ge.targets.conv_npu, WITHOUT_EINSUM, None:
            with ge.load(path) as g:
                began = time.process_time()
                _arrange(g, target, fed)
                if target is ge.targets.conv_npu:
                    seconds = time.process_time() - began
                    faults += [f"{name}: too many layout nodes"] * (layout_nodes(g) > allowance(g))
                counts += [layout_nodes(g), *[allowance(g)] * (target is ge.targets.conv_npu)]
                errors.append(gap(run(g, fed), expected))
                faults += [f"{name}: its audit is not empty"] * bool(target and g.audit(target))
        row([name, *map(str, counts), f"{seconds:.1f}", f"{max(errors):.0e}"])
        faults += [f"{name}: the layout changes its outputs"] * (not max(errors) < TOLERANCE)
    return faults


def _arrange(g, target, fed):
    if target is None:
        g.convert_opset(max(g.opset, 13)).apply(ge.passes.channels_first)
    else:
        g.fit(target, fed, verify=False)


def _before(path, fed):
    with ge.load(path) as g:
        for name, value in fed.items():
            g.tensor(name).fix_shape(value.shape)
        g.optimize().apply(ge.passes.decompose_attention)
        optimized = layout_nodes(g)
        g.apply(ge.passes.matmul_to_conv, ge.passes.cancel_transposes)
        return [optimized, layout_nodes(g)]
