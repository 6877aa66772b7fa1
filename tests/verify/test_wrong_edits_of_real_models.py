"""Subtly wrong edits of real models and of tiny exports."""

import numpy as np
import pytest

import graphedit as ge
from tests.verify.outcomes import altered, said


def table(g, rows):
    (found,) = (n.inputs[0] for n in g.find("Gather") if (n.inputs[0].shape or (0,))[0] == rows)
    return found


def cut(rows, kept):
    return lambda g: table(g, rows).map_value(lambda value: value[:kept])


def zeroed(rows, where):
    return lambda g: table(g, rows).map_value(lambda value: altered(value, where, 0))


def mask_ignored(name):
    def edit(g):
        mask = g.tensor(name)
        readers = list(mask.consumers)
        ones = g.op.Max(mask, np.int64(1))
        for node in readers:
            node.set_input(list(node.inputs).index(mask), ones)

    return edit


def late_epsilon(value):
    def edit(g):
        g.find("Sqrt")[-2].inputs[0].producer.set_input(1, np.float32(value))

    return edit


def clip_to_relu(g):
    clip = g.find("Clip")[-1]
    clip.replace("Relu", clip.inputs[0])


def squeeze_all(g):
    y = g.outputs[0]
    y.producer.insert_after("Unsqueeze", axes=[1]).insert_after("Squeeze")


def fused_epsilon(g):
    g.convert_opset(17).apply(ge.passes.fuse_layer_norm)
    g.find("LayerNormalization")[-1].set_attrs(epsilon=1e-5)


REAL = {
    "vocabulary cut to 200 words": ("minilm", cut(30522, 200), "error"),
    "positions from 16 up zeroed": ("minilm", zeroed(512, slice(16, None)), "error"),
    "the last position zeroed": ("minilm", zeroed(512, 511), "error"),
    "a late epsilon": ("minilm", late_epsilon(1e-5), "warning"),
    "a fusion with the default epsilon": ("minilm", fused_epsilon, "warning"),
    "one quantized word": ("minilm_int8", zeroed(30522, 23456), "error"),
    "a hard swish without its upper bound": ("ocr_cls", clip_to_relu, ""),
    "a Squeeze that takes the batch too": ("ocr_cls", squeeze_all, "error"),
}


@pytest.mark.parametrize("name", REAL)
def test_real_models(name, real):
    source, edit, expected = REAL[name]
    g = ge.load(real(source))
    edit(g)
    outcome = said(g, real(source))
    assert outcome and outcome.startswith(expected), outcome


def layer_norm_epsilon(g):
    g.find("LayerNormalization")[-1].set_attrs(epsilon=1e-9)


TINY = {
    "a mask ignored": ("distilbert", mask_ignored("attention_mask")),
    "a decoder's mask ignored": ("smollm", mask_ignored("attention_mask")),
    "a decoder's epsilon": ("smollm", late_epsilon(1e-7)),
    "an epsilon of a vision transformer": ("dinov2", layer_norm_epsilon),
    "an epsilon of a speech encoder": ("whisper", layer_norm_epsilon),
    "a Relu clipped at 6": (
        "resnet",
        lambda g: (n := g.find("Relu")[-1]).replace("Clip", n.inputs[0], 0.0, 6.0),
    ),
}


@pytest.mark.parametrize("name", TINY)
def test_tiny_exports(name, tiny):
    source, edit = TINY[name]
    g = ge.load(tiny(source))
    edit(g)
    assert said(g, tiny(source))
