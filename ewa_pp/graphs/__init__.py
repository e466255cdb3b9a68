"""Compiled PyTensor graphs, batched over particles."""

from ewa_pp.graphs.kernels import Kernel, kernel_of
from ewa_pp.graphs.log_partition import LogPartition
