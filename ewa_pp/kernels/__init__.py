"""Compiled PyTensor graphs, batched over particles."""

from ewa_pp.kernels.glm import Kernel, check_family, kernel_of

__all__ = ["Kernel", "check_family", "kernel_of"]
