"""Random graphs go through every pass and transform, and onnxruntime judges the results.

`make test` runs a few seeds. For more, or for a folder of models, see `python -m tests.differential -h`.
"""
