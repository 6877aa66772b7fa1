"""Running models in onnxruntime, on given or sampled inputs."""
