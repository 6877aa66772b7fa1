"""`optimize` against other optimizers."""
