"""Every way of failing, at every n, adds up to no more than δ."""

import math

import breaks
import numpy as np
import oracles
import pytest
from scipy import special

import ewa_pp as ep
from ewa_pp.core import compat
from ewa_pp.pymc_models.prior_mass import Mass
from ewa_pp.sampling import certify

DELTA = 0.1


@pytest.fixture
def spent(monkeypatch):
    """The failure probability of each Monte Carlo bound that is made."""
    found, markov, charge = [], certify.markov_bound, Mass.charge

    def bound(logs, groups, risk):
        found.append(math.exp(-risk))
        return markov(logs, groups, risk)

    def charged(mass, risk):
        found.extend([math.exp(-risk)] * (mass.shares is not None))
        return charge(mass, risk)

    monkeypatch.setattr(certify, "markov_bound", bound)
    monkeypatch.setattr(Mass, "charge", charged)
    return found


def unvetted(d):
    pm = compat.pymc()
    return pm.Censored("b", pm.Normal.dist(), None, None, shape=d)


@pytest.mark.parametrize("prior", [ep.Normal(scale=8.0), ep.PyMCPrior(unvetted)], ids=type)
def test_the_monte_carlo_bounds_at_n_take_their_term_of_a_series_that_sums_to_one(prior, spent):
    cs = oracles.exact("bernoulli", prior, DELTA)
    for n in range(1, 5):
        spent.clear()
        threshold = cs.update([1.0], 1).confidence_set().threshold
        assert sum(spent) == pytest.approx(DELTA / 100 * (1 / n - 1 / (n + 1)))
        assert math.exp(-threshold - cs.snapshot.evidence.lower) == pytest.approx(0.99 * DELTA)


@pytest.mark.parametrize(("method", "share"), [("bridge", 0.99), ("variational", 1), ("smc", 1)])
@pytest.mark.parametrize("focus", [None, [1], [0, 1, 2], [[0, 1, -1]], "all"])
@pytest.mark.parametrize("slopes", [(), (1, 2)])
def test_the_joint_set_and_the_focused_levels_spend_delta_once(method, share, focus, slopes):
    X, y, _, _ = oracles.problem("bernoulli", 60, 3, 0)
    cs = oracles.exact("bernoulli", None, DELTA, method, focus=focus)
    statement = (cs.for_table(slopes) if slopes else cs).update(X, y).statement
    joint = statement.joint.threshold - statement.snapshot.certificate().loss
    levels = np.append(joint, statement._focused.levels if statement.foci else [])
    assert np.exp(-levels).sum() == pytest.approx(share * DELTA)
    if focus == [1]:
        assert np.exp(-levels[1]) > 0.85 * DELTA


def test_oblivious_focus_terms_share_delta():
    X, y, _, _ = oracles.problem("gaussian", 60, 3, 0)
    both, one = (
        oracles.exact("gaussian", delta=delta, focus=focus, oblivious=True).update(X, y)
        for delta, focus in ((DELTA, [1, 2]), (DELTA / 2, [1]))
    )
    assert both.focused_interval(1) == pytest.approx(one.focused_interval(1))


@pytest.mark.parametrize(("dispersion", "particles"), [(1.0, 16), (3.0, 32), (8.0, 64)])
def test_the_negative_binomials_weight_does_not_choose_how_its_row_is_scored(
    dispersion, particles, monkeypatch
):
    """That weight holds y. A rule picked with y in view could score each outcome at its best."""
    from ewa_pp.evidence import smc

    chosen, informative = [], smc.informative
    monkeypatch.setattr(smc, "informative", lambda *a: chosen.append(informative(*a)) or chosen[-1])
    model = ep.NegativeBinomial(dispersion), ep.Normal(scale=0.6)
    scores = [
        oracles.exact(*model, method=ep.SMC(particles)).update([1.0], y).path().iloc[0, -1]
        for y in range(150)
    ]
    assert len(chosen) == 150 and len(np.unique(chosen)) == 1
    assert 0.99 < np.exp(special.logsumexp(-np.array(scores))) <= 1 + 1e-9


@pytest.mark.parametrize("name", breaks.BREAKS)
def test_each_deliberate_break_still_has_its_line(name):
    file, right, _, _ = breaks.BREAKS[name]
    assert (breaks.ROOT / "ewa_pp" / file).read_text("utf-8").count(right) == 1
