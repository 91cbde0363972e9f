"""Attention over the pool of slots: a reference in PyTorch, and a kernel for each device."""
