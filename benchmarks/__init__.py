"""graphedit beside its peers. Run `make bench`; docs/performance.md has the method."""

import os

# The peers and the exporters import these libraries before graphedit does.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
