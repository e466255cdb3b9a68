"""Deliberate breaks of each line that the guarantee rests on. `make breaks` shows each one caught.

Each is applied to a copy of the package, and the tests named beside it must then fail. The pinned
numbers in tests/release are never asked: they show that something changed, not that it is wrong.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent

# name: file, the right text, the wrong text, and a test file with a -k expression.
# fmt: off
BREAKS = {
    "no union bound over n": ("core/budget.py",
        "among * n * (n + 1) / MONTE", "among * 2 / MONTE", "budget series"),
    "no share of δ for Monte Carlo": ("core/budget.py",
        "share = 1 - MONTE_CARLO_SHARE if", "share = 1 if", "validity bound_alone"),
    "no Monte Carlo share in the focused level": ("sets/focused.py",
        "level(certificate.basis, among)", "level(certificate.basis.BOUND, among)", "budget focus"),
    "focus terms do not share δ": ("sequences/bayes.py",
        "Focus(j, len(self._focus),", "Focus(j, 1,", "budget focus"),
    "a threshold without log(1/δ)": ("core/budget.py",
        "certificate.loss + self.level(", "certificate.loss + 0 * self.level(", "validity cover"),
    "a raw estimate sets the threshold": ("evidence/estimators.py",
        "return posterior.certificate\n",
        "return posterior.certificate._replace(loss=-posterior.evidence.estimate)\n",
        "validity bound_alone"),
    "SMC takes the better of two martingales": ("evidence/estimators.py",
        "return state.certificate", "return min(state.certificate, posterior.certificate)",
        "validity own_loss"),
    "Markov's inequality without its risk": ("sampling/certify.py",
        "(terms.sum() - risk)", "terms.sum()", "evidence markov"),
    "SMC scores a row after learning it": ("evidence/smc.py",
        "weights[row] / mass[row]", "weights[row + 1] / mass[row + 1]", "validity changing"),
    "SMC's scoring reads y": ("evidence/smc.py",
        "terms(np.zeros(used), ", "terms(rows.y[block][:used], ", "budget binomials"),
    "a smoothed score is rounded up": ("likelihood/scoring.py",
        " * -np.expm1(-fall) / fall", "", "evidence smooth"),
    "quadrature without its remainder": ("likelihood/expectation.py",
        "part[0] += remainder[fits]", "pass", "evidence upward"),
    "a variational bound without its entropy": ("optimize/variational.py",
        "cost += np.log(root.diagonal()).sum()", "cost -= 1", "evidence below_the_truth"),
    "a forecaster's weights are not normalised": ("sequences/conversion.py",
        "weights / weights.sum()", "weights", "forecasters scored"),
    "steering sees its own row": ("sets/focused_steering.py",
        "rows.head(start), j)", "rows.head(start + 1), j)", "focused never_sees"),
    "a mixture that is not convex": ("sets/focused_mixture.py",
        "-family.psi.self_concordance *", "-0.1 * family.psi.self_concordance *", "focused convex"),
    "a mixture whose weights exceed 1": ("sets/focused_mixture.py",
        "WEIGHTS.sum(), 2) * (1 - JOINT_WEIGHT) / 2", "WEIGHTS.sum(), 2)", "focused at_most_one"),
    "a family inherits self-concordance": ("families/partitions.py",
        "self_concordance: float = math.inf", "self_concordance: float = 1.0", "extending family"),
    "a solver stops inside the set": ("optimize/support.py",
        "(2 * abs(gap) + 1e-9 - excess)", "(-1e-3 - excess)", "sets statsmodels"),
    "a far origin is not checked": ("sets/resolution.py",
        "(lost or _matters(", "(_matters(", "precision nanosecond"),
    "a faint direction is not checked": ("sets/resolution.py",
        "lost or _matters(loss, rest)", "lost", "precision faint"),
    "a collinear coefficient gets an interval": ("optimize/geometry.py",
        "self._null @ scaled) <= blur", "self._null @ scaled) <= np.inf", "sets sum_of_two"),
    "no slack for columns that cancel": ("likelihood/glm.py",
        "float(1e-15 * slopes", "float(0 * slopes", "precision cancel"),
    "a negative radius is a finding": ("optimize/region.py",
        "if self.fault and", "if False and", "precision negative"),
    "an absolute tolerance on least squares": ("optimize/geometry.py",
        "1e-26 * self.whitened.value(origin)", "1e-14", "precision tiny"),
    "the floor of softplus under a huge weight": ("families/counts.py",
        "_SHALLOW = 1e6", "_SHALLOW = 1e200", "precision dispersion"),
    "a prior's mass is not charged": ("evidence/prior_mass.py",
        ", 0.0) - charge", ", 0.0)", "prior_mass mixture"),
    "a prior is charged but not cut": ("evidence/prior_mass.py",
        "+ np.fmin(ceiling", "+ 0 * np.fmin(ceiling", "prior_mass no_draw"),
    "the mass is estimated, not bounded": ("evidence/prior_mass.py",
        "rate = (risk + math.log(2))", "rate = 0", "prior_mass bound_on"),
    "the mass's bound has no share of δ": ("evidence/pymc_prior.py",
        "2 if self._model.unvetted else 1", "1", "budget series"),
    "a mixture's parts are taken on trust": ("graphs/vetting.py",
        "kept and _distributions([variable], parents) <= set(_NORMALISED.split())", "kept",
        "prior_mass trust_follows"),
    "a model stays in float32": ("graphs/batched.py",
        "in_float64(graphs)", "graphs", "prior_mass float32"),
    "threads share a monitor freely": ("core/threads.py",
        "_locks.setdefault(self, RLock())", "RLock()", "threads every"),
}
# fmt: on


def caught(name):
    """Whether a test fails under the break. An error in setting up does not count."""
    file, right, wrong, tests = BREAKS[name]
    module, keyword = tests.split()
    with tempfile.TemporaryDirectory() as folder:
        for part in "ewa_pp", "tests":
            shutil.copytree(ROOT / part, Path(folder, part))
        source = Path(folder, "ewa_pp", file)
        source.write_text(source.read_text("utf-8").replace(right, wrong), "utf-8")
        command = [sys.executable, "-m", "pytest", "-qx", f"tests/test_{module}.py", "-k", keyword]
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 1


if __name__ == "__main__":
    names, survivors = sys.argv[1:] or list(BREAKS), 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, found in zip(names, pool.map(caught, names), strict=True):
            sys.stdout.write(f"{'caught  ' if found else 'SURVIVED'}  {name}\n")
            survivors += not found
    sys.exit(bool(survivors))
