"""The live page, JSON health and Prometheus metrics of a running daemon."""
