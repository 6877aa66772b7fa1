"""Remake the tiny models that the tests read: `python -m zoo.tiny [NAME...]`."""

from argparse import ArgumentParser

import numpy as np
import onnx
import torch
import transformers

from tests.zoo import path
from zoo import catalog
from zoo.arguments import parsed
from zoo.export import export
from zoo.inputs import feeds
from zoo.quantize import quantize


def shrunk(name):
    architecture = catalog.ARCHITECTURES[name]
    config = transformers.AutoConfig.from_pretrained(architecture.checkpoint)
    config.update(architecture.tiny_config)
    model = getattr(transformers, architecture.model_class)(config).float()
    randomize(model)
    return model


def randomize(model):
    """Keep activations near unit size, and make no weight neutral.

    A fresh model's biases are 0 and its scales 1. An edit that lost one would go unseen, and the
    exporters would merge the equal ones.
    """
    random = np.random.default_rng(0)
    for name, weight in model.state_dict().items():
        if not weight.is_floating_point():
            continue
        noise = torch.from_numpy(random.standard_normal(tuple(weight.shape), np.float32))
        if weight.ndim > 1:
            weight.copy_(noise / weight[0].numel() ** 0.5)
        elif name.endswith(("bias", "running_mean")):
            weight.copy_(noise / 10)
        else:
            weight.copy_(1 + noise / 10)


def drop_stack_traces(file):
    """They name files of the machine that exported. The nodes' other metadata stays."""
    model = onnx.load(file)
    for node in model.graph.node:
        node.ClearField("doc_string")
        for entry in list(node.metadata_props):
            if entry.key.endswith("stack_trace"):
                node.metadata_props.remove(entry)
    onnx.save(model, file)


def remake(name):
    if name in catalog.QUANTIZED:
        quantize(path(catalog.QUANTIZED[name]), path(name), feeds(name, batch=16))
    else:
        export(name, shrunk(name), path(name), full=False)
        drop_stack_traces(path(name))


if __name__ == "__main__":
    for name in parsed(ArgumentParser("python -m zoo.tiny"), catalog.EXPORTED).models:
        remake(name)
        print(f"{name}: {path(name).stat().st_size / 1000:.0f} kB")
