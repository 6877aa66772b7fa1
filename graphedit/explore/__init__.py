"""The explorer: a model as a picture to move about in. `front/` has its script and styles."""
