"""Real models to hold graphedit to. Only `zoo.export` and `zoo.tiny` need torch."""

import os

# The peers and the exporters import these libraries before graphedit does.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
