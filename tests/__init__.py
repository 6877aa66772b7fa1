import os

# The benchmarks and the zoo use these modules too, and some import onnxruntime before graphedit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
