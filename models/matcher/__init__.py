"""The dense matcher: its network, its loss and its training."""
