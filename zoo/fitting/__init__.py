"""The table of `fit`: real models on real runtimes."""
