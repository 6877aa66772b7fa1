"""What runs inside a judge's process. Each runtime's function returns a `Verdict`, or raises."""

import os
from typing import NamedTuple

import numpy as np

_MEMORY = 12 * 2**30


class Verdict(NamedTuple):
    """With a `refusal` there is nothing else."""

    outputs: list | None = None
    # The operator of each node that the runtime left to the CPU.
    left: tuple = ()
    refusal: str = ""


def qnn(path, feeds, output_names):
    """Qualcomm's compiler, and its simulator unless `feeds` is `None`."""
    import onnxruntime as ort
    import onnxruntime_qnn as plugin

    provider = plugin.get_ep_name()
    ort.set_default_logger_severity(4)
    if not any(device.ep_name == provider for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(provider, plugin.get_library_path())
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # 57 is the Snapdragon 8 Gen 3. With no chip named, the compiler reports a memory error.
    options.add_provider_for_devices(
        [device for device in ort.get_ep_devices() if device.ep_name == provider],
        {
            "backend_path": plugin.get_qnn_htp_path(),
            "soc_model": "57",
            # By default it leaves a quantized model's first and last node to the CPU.
            "offload_graph_io_quantization": "0",
        },
    )
    # Otherwise a failure of the provider quietly moves the whole model to the CPU.
    session = ort.InferenceSession(path, options, enable_fallback=False)
    parts = session.get_provider_graph_assignment_info()
    left = [node.op_type for part in parts if part.ep_name != provider for node in part.get_nodes()]
    return Verdict(None if feeds is None else session.run(output_names, feeds), tuple(left))


def tract(path, feeds, output_names):
    os.environ["RUST_BACKTRACE"] = "0"
    import tract

    model = tract.onnx().load(path).into_model()
    names = [model.input_name(index) for index in range(model.input_count())]
    outputs = model.into_runnable().run([feeds[name] for name in names])
    return Verdict([np.array(_read(tract, output)) for output in outputs])


def _read(tract, tensor):
    """What is cast to int64 becomes a symbolic size, for which NumPy has no type."""
    try:
        return tensor.to_numpy()
    except tract.TractError:
        return tensor.convert_to(tract.DatumType.I64).to_numpy()


def opencv(path, feeds, output_names):
    import cv2

    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX(path)
    for name, array in feeds.items():
        # A plain array of rank 3 would be taken for an image with channels.
        net.setInput(cv2.Mat(array, wrap_channels=False), name)
    return Verdict(list(net.forward(output_names)))


RUNTIMES = {"qnn": qnn, "tract": tract, "opencv": opencv}


def serve(runtime, pipe):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The compilers print their progress, which would land in the tables.
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    while True:
        request = pipe.recv()
        try:
            pipe.send(RUNTIMES[runtime](*request))
        except Exception as error:  # The runtimes' errors have no common base.
            pipe.send(Verdict(refusal=" ".join(str(error).split()) or type(error).__name__))
