"""Errors, linear algebra, threads, the error budget, and the two stacks' differences."""

# isort: skip_file
from ewa_pp.core.budget import Basis, Certificate, ErrorBudget, averaged, epoch_weight
from ewa_pp.core.budget import MONTE_CARLO_SHARE, THIRD, shares
from ewa_pp.core.errors import AssumptionError, InputError, MonitorWarning, PrecisionError
from ewa_pp.core.errors import check_integer, check_positive, only_if
from ewa_pp.core.linalg import LOG_2PI, Array, MultivariateNormal, as_floats, gram, tiles, triangle
from ewa_pp.core.linalg import invert_triangle, lengths, psd_root, psd_solve, qr_rows, qr_triangle
from ewa_pp.core.threads import APPENDING, PROCESS_STATE, exclusive, run_tasks, serial_blas
