"""Networks, training and export. Importing this package alone needs no PyTorch."""
