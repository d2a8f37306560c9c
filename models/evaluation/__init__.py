"""Retrieval on the cross-view benchmarks, and what drives a match. It needs no PyTorch."""
