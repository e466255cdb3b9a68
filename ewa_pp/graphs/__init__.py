"""Compiled PyTensor graphs, batched over particles."""

from ewa_pp.graphs.kernels import Kernel, check_family, kernel_of
