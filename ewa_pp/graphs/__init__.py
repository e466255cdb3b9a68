"""Compiled PyTensor graphs, batched over particles."""

from ewa_pp.graphs.kernels import Kernel, check_family, kernel_of

__all__ = ["Kernel", "check_family", "kernel_of"]
