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
        "Rule(rows.n, best,", "Rule(rows.n - (rows.n > 9), best,", "focused never_sees"),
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
    "an epoch pays nothing for its prior's width": ("sets/truth_centred.py",
        "+ np.log(root.diagonal()).sum()", "", "truth_centred alone"),
    "an epoch pays nothing for its spread": ("sets/truth_centred.py",
        "cost += 0.5 * (np.sum", "cost = 0.5 * (np.sum", "truth_centred every_rung"),
    "an epoch has all the weight": ("sets/truth_centred.py",
        "1e-9 * d - weight", "1e-9 * d", "truth_centred quadrature"),
    "the epochs' weights exceed a third": ("core/budget.py",
        "(1 - _EQUAL_SHARE) * _EQUAL_EPOCHS", "_EQUAL_EPOCHS", "truth_centred add_up"),
    "the prior's distance is not absorbed": ("sets/truth_centred.py",
        "(top, 1 - share,", "(top, 1,", "truth_centred quadrature"),
    "curvature is taken as constant": ("sets/truth_centred.py",
        "curvature * _omega(steps)", "curvature", "truth_centred every_rung"),
    "an inexact minimum is taken as exact": ("sets/truth_centred.py",
        "cost + share * tilt * distance", "cost", "truth_centred every_rung"),
    "a rung is used above its top": ("sets/truth_centred.py",
        "self.tops > points[:, None]", "self.tops > 0 * points[:, None]", "truth_centred far"),
    "the first rung forgets the rows not scored": ("sets/adaptive.py",
        "rest.slack - _SPARE", "rest.slack + 5", "truth_centred quadrature"),
    "a Gaussian epoch is not shrunk": ("sets/truth_centred.py",
        "ratios.min() / (1 + ratios.min())", "1.0", "truth_centred quadrature"),
    "an epoch's prior forgets the outcome's units": ("sets/adaptive.py",
        "ratios * variance", "ratios", "truth_centred unknown_variance"),
    "an epoch sees its first row": ("sets/epochs.py",
        "aim / size[start - 1]", "aim / size[start]", "truth_centred has_seen"),
    "two priors each have all the weight": ("core/budget.py",
        "-second.loss)) - log_weight", "-second.loss))", "adaptive a_third"),
    "a tangent is not charged": ("evidence/learnt_scale.py",
        "-lower - charge if", "-lower if", "adaptive closely"),
    "a tuned step's damping is free": ("sets/focused_mixture.py",
        "np.log(_TUNED) - divergence", "np.log(_TUNED)", "focused_tuning whatever"),
    "a tuned mixture is not convex": ("sets/focused_mixture.py",
        "np.abs(z).max())", "np.abs(z).mean())", "focused_tuning hardest"),
    "an unknown variance's other coefficients are held still": ("sets/focused_scale.py",
        "along * t, -across]", "along * t, 0.0]", "focused_tuning projection"),
    "the weighted ratio learns a row before it scores it": ("baselines.py",
        "loss.take(slice(t)),", "loss.take(slice(t + 1)),", "baselines supermartingale"),
    "a Gaussian epoch has all the weight": ("sets/truth_centred.py",
        "np.log1p(ratios).sum() - weight", "np.log1p(ratios).sum()", "truth_centred quadrature"),
    "an unknown variance's epoch has all the weight": ("sets/truth_centred.py",
        "+ b + self.weight", "+ b", "truth_centred unknown_variance"),
    "an epoch scores rows that shaped its prior": ("sets/epochs.py",
        "head, growth = rows.head(start),", "head, growth = rows.head(start + 1),",
        "truth_centred has_seen"),
    "a focus gives two priors all the weight": ("sequences/snapshot.py",
        "weight = -math.log(2) if", "weight = 0.0 if", "focused_tuning projection"),
    "the joint term stands in at full weight": ("sets/focused.py",
        "math.log(among / JOINT_WEIGHT)", "0.0", "focused_tuning left_open"),
    "a tangent is taken where rounding rules": ("evidence/learnt_scale.py",
        "4.0 ** OCTAVES[-1]", "1e60", "adaptive tiny_units"),
    "a faint column is taken for an exact one": ("sets/resolution.py",
        "np.ldexp(mantissa, 53)", "np.ldexp(mantissa, 20)", "precision faint"),
    "a broadcast covariance is taken on trust": ("graphs/vetting.py",
        "if name in _MATRIX_VALUED and", "if False and", "prior_mass trust_follows"),
    "threads share a monitor freely": ("core/threads.py",
        "_locks.setdefault(self, RLock())", "RLock()", "threads every"),
    "an unsafe stake is not lowered": ("experiment/bets.py",
        "np.minimum(sizes, kinds.imag[:, None])", "np.minimum(sizes, 9 * kinds.imag[:, None])",
        "bets corner"),
    "a lowered stake pays nothing": ("experiment/bets.py",
        " - price @ (sizes - staked)", "", "bets corner"),
    "the forecasts are left out of the effect": ("experiment/bets.py",
        "won + side * sizes * expected", "won", "bets corner"),
    "each sign of stake has all the weight": ("experiment/bets.py",
        "np.log(weights / len(SIDES))", "np.log(weights)", "bets tree"),
    "each first guess has all the weight": ("experiment/ledger.py",
        "(1 - _TRUST) * weights", "weights", "bets tree"),
    "a total counts as equal outcomes": ("experiment/ledger.py",
        "if settings.trials is not None:", "if False:", "bets totals"),
    "a day's totals are cut apart": ("experiment/batches.py",
        "% arms == 0", "% 1 == 0", "experiment between_days"),
    "the control's mean is free": ("core/budget.py",
        "level - math.log(1 - _MEAN_SHARE),", "level,", "bets plain_solver"),
    "metrics do not share δ": ("experiment/settings.py",
        "return len(self.metrics) * len(", "return len(", "bets plain_solver"),
    "a lift takes the near end of the mean": ("experiment/decisions.py",
        "reading.upper * largest", "reading.upper / high", "bets plain_solver"),
    "a block is learnt before it is scored": ("experiment/ledger.py",
        "rows.between(ledger.opened, close)", "rows.between(ledger.opened, close + 1)",
        "bets never_reads"),
    "the sample ratio is read only at the end": ("experiment/allocation.py",
        "_log_e(path).max(axis=0)", "_log_e(path)[-1]", "experiment mismatch"),
    "a table of frequencies keeps its order": ("monitor/weights.py",
        "np.random.default_rng([seed, start]).permutation(", "np.sort(", "exports frequencies"),
    "a running total is taken whole": ("tables/totals.py",
        "    return steps\n", "    return values\n", "exports day_by_day"),
    "a contrast is steered as a coefficient": ("sets/focused_steering.py",
        "X = rows.X - np.outer(column, contrast)", "X = rows.X.copy()", "monitor recoded"),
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
