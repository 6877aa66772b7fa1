"""Each tool's side of each job, as `job(source, target)`. Measuring starts after `IMPORTS`."""

import shutil

REMOVED = "Sigmoid"
IMPORTS = {
    "graphedit": ["graphedit"],
    "onnx": ["onnx"],
    "graphsurgeon": ["onnx", "onnx_graphsurgeon"],
    "onnx_ir": ["onnx_ir", "onnx_ir.passes.common"],
    "onnxscript": ["onnx_ir", "onnxscript.rewriter"],
    "copy": [],
}


def rename_copy(source, target):
    shutil.copyfile(source, target)


def rename_graphedit(source, target):
    import graphedit as ge

    ge.load(source).nodes[100].rename("renamed").graph.save(target)


def rename_onnx(source, target):
    import onnx

    model = onnx.load(source)
    model.graph.node[100].name = "renamed"
    onnx.save(model, target)


def rename_graphsurgeon(source, target):
    import onnx
    import onnx_graphsurgeon as gs

    graph = gs.import_onnx(onnx.load(source))
    graph.nodes[100].name = "renamed"
    onnx.save(gs.export_onnx(graph), target)


def rename_onnx_ir(source, target):
    import onnx_ir as ir

    model = ir.load(source)
    model.graph[100].name = "renamed"
    ir.save(model, target)


def replace_graphedit(source, target):
    import graphedit as ge

    ge.load(source).nodes[-1].replace("Sigmoid").graph.save(target)


def remove_graphedit(source, target):
    import graphedit as ge

    ge.load(source).find(REMOVED).remove().save(target)


def remove_graphsurgeon(source, target):
    import onnx
    import onnx_graphsurgeon as gs

    graph = gs.import_onnx(onnx.load(source))
    for node in graph.nodes:
        if node.op == REMOVED:
            node.i().outputs[0] = node.outputs.pop()
    # Quicker than cleanup(), which would trace the whole graph.
    graph.nodes = [node for node in graph.nodes if node.op != REMOVED]
    onnx.save(gs.export_onnx(graph), target)


def remove_onnx_ir(source, target):
    import onnx_ir as ir

    model = ir.load(source)
    doomed = [node for node in model.graph if node.op_type == REMOVED]
    for node in doomed:
        node.outputs[0].replace_all_uses_with(node.inputs[0])
    model.graph.remove(doomed, safe=True)
    ir.save(model, target)


def rule_graphedit(source, target):
    import graphedit as ge

    rule = ge.rule(lambda op, x: op.Relu(op.Abs(x)))(lambda op, x: op.Abs(x))
    ge.load(source).rewrite(rule).save(target)


def rule_onnxscript(source, target):
    import onnx_ir as ir
    from onnxscript.rewriter import pattern

    model = ir.load(source)
    rule = pattern.RewriteRule(lambda op, x: op.Relu(op.Abs(x)), lambda op, x: op.Abs(x))
    pattern.RewriteRuleSet([rule]).apply_to_model(model)
    ir.save(model, target)
