"""Fitting a model to what a runtime takes."""
