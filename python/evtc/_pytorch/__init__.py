"""What needs PyTorch. The rest of the package works without it, and imports these only once it has met a tensor."""
