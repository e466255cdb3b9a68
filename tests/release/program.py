"""A program written against release 167bfc9: every entry point and flag, through public names."""

import contextlib
import dataclasses
import io
import json
import sys
from unittest import mock

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy import special

import ewa_pp as ep
from ewa_pp import cli

PARTS = {}
TRUTH = [-0.6, 0.7, 0.3]


def part(function):
    PARTS[function.__name__] = function
    return function


def plain(value):
    """Results as JSON values."""
    if isinstance(value, pd.DataFrame):
        value = value.reset_index().to_dict("list")
    elif isinstance(value, pd.Series):
        value = value.to_dict()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray) and np.ndim(np.array(value, dtype=object)):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return float(f"{value:.10g}") if isinstance(value, float) else value


def table(n=90):
    """Skewed covariates, and an outcome for each family. A Weyl sequence stands in for chance."""
    u = np.modf(np.arange(1, n + 1) ** 2 * np.sqrt([[2], [3], [5], [7], [11], [13]]))[0]
    treated, dose = 1 * (u[0] < 0.45), (-np.log(u[1]) - 1).round(2)
    # Any other first row leaves a QR pivot's sign, and so the particles, to the machine's rounding.
    treated[0] = dose[0] = 0
    eta, trials = TRUTH[0] + TRUTH[1] * treated + TRUTH[2] * dose, 2 + (9 * u[2]).astype(int)
    hours, noise = (0.5 + 2 * u[3]).round(1), special.ndtri(u[4])
    chance = special.expit(eta)
    columns = {
        "treated": treated,
        "dose": dose,
        "site": np.array(["north", "south", "west"])[(3 * u[5]).astype(int)],
        "trials": trials,
        "hours": hours,
        "cured": 1 * (u[4] < chance),
        "answer": np.where(u[4] < chance, "good", "bad"),
        "successes": np.clip(trials * chance + noise, 0, trials).round().astype(int),
        "events": np.maximum(hours * np.exp(eta) + noise * np.exp(eta / 2), 0).round().astype(int),
        "score": (eta + 1.5 * noise).round(3),
    }
    return pd.DataFrame(columns)


def arrays(kind, n=60):
    frame = table(n)
    X = np.column_stack([np.ones(n), frame.treated, frame.dose])
    extra = {"successes": {"trials": frame.trials}, "events": {"offset": np.log(frame.hours)}}
    return X, frame[kind].to_numpy(), {k: v.to_numpy() for k, v in extra.get(kind, {}).items()}


FAMILIES = {
    "bernoulli": (ep.Bernoulli(), "cured"),
    "binomial": (ep.Binomial(), "successes"),
    "poisson": (ep.Poisson(), "events"),
    "negative_binomial": (ep.NegativeBinomial(2.5), "events"),
    "known_variance": (ep.Gaussian(sigma=1.5), "score"),
    "unknown_variance": (ep.Gaussian(), "score"),
}
METHODS = {
    "auto": "auto",
    "bridge": ep.Bridge(target_se=0.01, max_draws=4096, max_iterations=50),
    "smc": ep.SMC(particles=300),
    "variational": ep.Variational(),
}


def of_evidence(found):
    names = "estimate", "se", "lower", "method", "reliable"
    # R-hat and ESS are of ranks, and rounding decides the ties among repeated draws.
    ranked = {name: True for name in ("rhat", "ess") if name in found.diagnostics}
    return {name: getattr(found, name) for name in names} | dict(found.diagnostics) | ranked


def of_set(found):
    if isinstance(found, ep.MembershipSet):
        return [found.threshold, found.center, found.statistic(np.array(TRUTH)), TRUTH in found]
    return {
        "levels": [found.threshold, found.radius, found.excess(1, 0.2)],
        "points": [*found.center, found.estimate([0, 1, -1])],
        "intervals": found.intervals(),
        "contrast": [*found.interval([0, 1, -1]), *found.support([[1, 1, 0], [1, 0, 2]])],
        "facts": [found.contains(TRUTH), found.is_empty, len(found.warnings), *found.names],
    }


def of_regret(found):
    names = "regret", "se", "penalty", "gain", "gain_logdet", "gain_worst_case", "slack"
    return {name: getattr(found, name) for name in (*names, "holds", "holds_by_bound")}


def of_sequence(cs):
    return {
        "evidence": of_evidence(cs.evidence),
        "set": of_set(cs.confidence_set()),
        "radii": {bound: cs.radii()[bound] for bound in ("exact", "logdet", "worst_case")},
        "focused": [
            [*cs.focused_interval(j), cs.log_e_value(j, 0.1, focused=True)] for j in cs.focus
        ],
        "e": cs.log_e_value([0, 1, 1], 0.1),
        "regret": of_regret(cs.regret(TRUTH)),
        "path": cs.path().iloc[[0, 9, -1]],
        "settings": [cs.n, cs.delta, cs.seed, cs.norm_bound, cs.family.name, cs.method.name],
    }


def fitted(name, prior=None, **settings):
    family, kind = FAMILIES[name]
    X, y, extra = arrays(kind)
    cs = ep.ConfidenceSequence(family, prior, **settings)
    for rows in (slice(0, 25), slice(25, None)):
        cs.update(X[rows], y[rows], **{key: value[rows] for key, value in extra.items()})
    return cs


for _name in FAMILIES:
    PARTS[_name] = lambda name=_name: {
        label: of_sequence(fitted(name, method=method, focus=[1, 2], seed=3, delta=0.1))
        for label, method in METHODS.items()
    }


@part
def priors():
    cov = np.array([[4, 1, 0], [1, 2, -0.5], [0, -0.5, 1]])
    conjugate = ep.NormalInverseGamma([0, 0.5, 0], cov, shape=2, rate=3)
    cases = {
        "default": fitted("bernoulli", ep.DefaultPrior(), method="smc"),
        "scale": fitted("poisson", ep.Normal(0.1, [3, 1, 0.5]), norm_bound=1.5, focus=[1]),
        "cov": fitted("binomial", ep.Normal([0, 0.5, 0], cov=cov), method="bridge"),
        "conjugate": fitted("unknown_variance", conjugate, norm_bound=2.0, focus=[1]),
        "oblivious": fitted("unknown_variance", ep.Normal(), focus=[1, 2], oblivious=True),
        "oblivious_known": fitted("known_variance", focus=["b"], oblivious=True, names=[*"abc"]),
    }
    for method in ("auto", "variational", ep.SMC(64)):
        cases[f"sparse {method}"] = fitted("bernoulli", ep.SpikeSlab(1.5), method=method, focus=[1])
    return {name: of_sequence(cs) for name, cs in cases.items()}


@part
def hard_posteriors():
    """Few rows, separation, an exponential's wall and rows too informative for the particles."""
    X, wide, found = arrays("cured", 12)[0], ep.Normal(scale=10.0), {}
    cases = {
        "separated": ("bernoulli", X[:, 1], {}),
        "wall": ("poisson", np.zeros(12), {}),
        "large": ("binomial", 3000 + 900 * X[:, 1] + 20 * np.arange(12), {"trials": 10_000}),
        "collinear": ("poisson", np.arange(12) % 4, {}),
    }
    for name, (family, y, extra) in cases.items():
        design = np.c_[X[:, :2], 1 - X[:, 1]] if name == "collinear" else X
        for method in ("bridge", ep.SMC(16), "smc"):
            cs = ep.ConfidenceSequence(family, wide, method=method, focus=[1])
            cs.update(design, y, **extra)
            whole = cs.confidence_set()
            found[f"{name} {method}"] = [
                of_evidence(cs.evidence),
                [whole.threshold, *whole.intervals().ravel(), *whole.interval([1, 1, 0])],
                cs.focused_interval(1),
            ]
    return found


@part
def no_rows():
    found = {}
    for name in ("bernoulli", "unknown_variance"):
        for label, method in METHODS.items():
            cs = ep.ConfidenceSequence(FAMILIES[name][0], method=method, names=[*"abc"], focus=[1])
            found[f"{name} {label}"] = [
                of_evidence(cs.evidence),
                [cs.confidence_set().threshold, *cs.focused_interval(1), len(cs.path())],
                of_regret(cs.regret()),
            ]
    unsized = ep.ConfidenceSequence("poisson", ep.SpikeSlab(), norm_bound=2.0)
    return found | {
        "unsized": [unsized.confidence_set().interval(4), of_evidence(unsized.evidence)]
    }


@part
def bounds_and_replay():
    cs = fitted("bernoulli", ep.Normal(scale=2.0), norm_bound=3.0)
    columns = ["regret", "se", "penalty", "gain", "gain_logdet", "slack_logdet", "holds"]
    return {
        **{b: of_set(cs.confidence_set(b)) for b in ("logdet", "worst_case")},
        **{f"ball {b}": of_set(cs.bregman_ball(b)) for b in ("exact", "logdet", "worst_case")},
        "regret": of_regret(cs.regret()),
        "regret_path": cs.regret_path(TRUTH, at=[5, 30, 60])[columns],
        "replay": [[each.n, each.confidence_set().threshold] for each in cs.replay([3, 40])],
        "rows": [cs.rows.X.sum(), cs.rows.y.sum(), cs.rows.offset.sum(), cs.rows.trials.sum()],
    }


@part
def own_family():
    import pytensor.tensor as pt

    family = ep.ExponentialFamily(pt.softplus, lambda y: 0 * y, max_curvature=0.25)
    X, y, _ = arrays("cured")
    found = ep.log_evidence(X, y, "binomial", ep.Normal(), "bridge", 0.1, 3, delta=0.2, seed=5)
    cs = ep.ConfidenceSequence(family, ep.Normal(), focus=[1]).update(X, y)
    return [of_sequence(cs), of_evidence(found)]


class Constant:
    def predict(self, x):
        return [TRUTH, [0, 0, 0]], [3.0, 1.0]

    def learn(self, rows):
        return self


@part
def forecasters():
    found = {}
    for name in ("bernoulli", "poisson", "known_variance"):
        family, kind = FAMILIES[name]
        X, y, extra = arrays(kind, 30)
        for forecaster in (
            ep.EWAForecaster(family, ep.Normal(), particles=64, seed=2),
            ep.PlugInForecaster(family, ep.Normal(scale=1.0)),
            Constant(),
        ):
            assert isinstance(forecaster, ep.Forecaster)
            cs = ep.ForecasterSequence(family, forecaster, 0.1, 4.0).update(X, y, **extra)
            found[f"{name} {type(cs.forecaster).__name__}"] = [
                of_set(cs.confidence_set()),
                of_set(cs.algorithmic_set(a=0.4)),
                cs.path().iloc[[0, cs.n - 1]],
            ]
    return found


@part
def fixed_designs():
    found = {}
    for name, bound in [
        *((name, "exact") for name in list(FAMILIES)[:5]),
        *((name, "closed_form") for name in ("bernoulli", "binomial", "known_variance")),
        *((name, "nml") for name in ("bernoulli", "binomial")),
    ]:
        X, y, extra = arrays(FAMILIES[name][1], 10 if (name, bound) == ("bernoulli", "nml") else 60)
        settings = FAMILIES[name][0], 0.1, bound, 2.5
        made = ep.fixed_design_set(X, y, *settings, trials=extra.get("trials"))
        found[f"{name} {bound}"] = of_set(made)
    return found


@part
def bandits():
    found = {}
    for name, bound, limit in [
        ("bernoulli", "exact", 3.0),
        ("bernoulli", "logdet", 3.0),
        ("poisson", "exact", 2.0),
        ("known_variance", "worst_case", None),
        ("unknown_variance", "exact", 2.0),
    ]:
        family, kind = FAMILIES[name]
        (X, y, _), chosen = arrays(kind, 320), []
        policy = ep.OptimisticPolicy(family, ep.Normal(scale=1.0), 0.1, limit, bound=bound)
        for t in range(0, 320, 4):
            chosen.append(k := policy.choose(X[t : t + 4]))
            policy.update(X[t + k], y[t + k])
        made = of_set(policy.confidence_set())
        found[f"{name} {bound}"] = ["".join(map(str, chosen)), policy.threshold, made]
        assert policy.sequence.n == 80
    return found


def of_arviz(idata):
    groups = "posterior", "prior", "observed_data", "sample_stats", "log_likelihood"
    return {
        f"{group} {name}": [float(values.mean()), *values.shape]
        for group in groups
        for name, values in getattr(idata, group).data_vars.items()
    }


@part
def arviz():
    cases = {
        "poisson": fitted("poisson", ep.Normal()),
        "conjugate": fitted("unknown_variance", ep.NormalInverseGamma(0, 4, 3, 3)),
        "sparse": fitted("bernoulli", ep.SpikeSlab()),
    }
    found = {name: of_arviz(cs.to_arviz(log_likelihood=True)) for name, cs in cases.items()}
    logp = cases["poisson"].model.compile_logp(mode="FAST_COMPILE")({"theta": np.array(TRUTH)})
    return found | {"logp": logp}


@part
def pymc_models():
    import arviz as az
    import pymc as pm

    prior = ep.PyMCPrior(lambda d: pm.Laplace("beta", 0.0, 1.0, shape=d))
    found = {m: of_sequence(fitted("bernoulli", prior, method=METHODS[m])) for m in ("auto", "smc")}
    found["arviz"] = of_arviz(fitted("bernoulli", prior).to_arviz())
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", 0, 2), pm.HalfNormal("sd"), observed=table(20).score)
    for method in ("smc", "bridge"):
        found[method + " model"] = of_evidence(ep.model_evidence(model, method, seed=1))
    rng = np.random.default_rng(0)
    draws = {"mean": rng.normal(-0.3, 0.3, (2, 300)), "sd": rng.lognormal(0.3, 0.15, (2, 300))}
    old = az.__version__.startswith("0.")
    idata = az.from_dict(posterior=draws) if old else az.from_dict({"posterior": draws})
    return found | {"idata": of_evidence(ep.model_evidence(model, "bridge", idata))}


@part
def studies_and_plots():
    told, settings = [], {"n": 24, "looks": 2, "replications": 2, "delta": 0.2, "seed": 4}
    settings |= {"theta": TRUTH, "prior": ep.Normal(), "method": "variational", "n_jobs": 1}
    constructions = ["exact", "logdet", "worst_case", "bregman", "focused", "plug_in", "wald"]
    constructions += ["algorithmic", "fixed_closed_form", "fixed_exact", "fixed_nml"]
    assert set(constructions) <= set(ep.simulate.CONSTRUCTIONS)
    with ep.progress.listening(lambda *step: told.append(step)):
        study = ep.simulate.study("stopping", ["binomial", "gaussian"], constructions, **settings)
    found = {"study": study.drop(columns="refusal"), "told": told[-1]}
    designs = "independent", "oblivious", "greedy", "stopping", "greedy", "greedy"
    assert set(designs) <= set(ep.simulate.DESIGNS)
    for design, (name, (family, _)) in zip(designs, FAMILIES.items(), strict=True):
        rows = ep.simulate.generate(design, family, TRUTH, 20, np.random.default_rng(1))
        found[name] = [*(rows.y @ rows.X), rows.trials.sum()]
    cs = fitted("bernoulli", ep.Normal(), method=ep.SMC(64), focus=[1])
    with ep.progress.bars():
        drawn = {
            "radius": ep.plots.radius(cs, [10, 60]),
            "regret": ep.plots.regret(cs, TRUTH, [10, 60]),
            "sets": ep.plots.sets({"exact": cs.confidence_set()}, (1, 2), TRUTH),
            "intervals": ep.plots.intervals(cs, 1, [30, 45, 60], truth=0.7),
            "health": ep.plots.smc_health(cs),
        }
    pyplot.close("all")
    return found | {name: ax.lines[0].get_xydata()[-1] for name, ax in drawn.items()}


@part
def monitor():
    frame, formula = table(), "answer ~ treated * center(dose) + C(site, Treatment('west'))"
    settings = {"method": "bridge", "seed": 2, "success": "good", "norm_bound": 5.0}
    watch = ep.Monitor(formula, "bernoulli", ep.Normal(), 0.1, "treated", **settings)
    watch.update(frame[:30]).catch_up(frame, look_every=45).update(frame[:30], allow_repeat=True)
    watch.report("report.html", ["treated - C(site)[T.north]"])
    return {
        "summary": watch.summary(),
        "joint": watch.summary(joint=True),
        "history": watch.history(joint=True).query("coefficient == 'treated'"),
        "contrast": watch.contrast({"treated": 1, "C(site)[T.south]": -0.5}),
        "facts": [watch.n, watch.sequence.n, len(watch.warnings), "90%" in watch.guarantee],
    }


def command(*arguments):
    """The JSON that `ewa-pp` prints, less its sentences and the release's number."""
    argv = mock.patch.object(sys, "argv", ["ewa-pp", *arguments, "--json"])
    with argv, contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        cli.main()
    found = json.loads(out.getvalue())
    words = "conclusion", "guarantee", "warnings", "prior", "version"
    found["diagnostics"] |= {name: True for name in ("rhat", "ess") if name in found["diagnostics"]}
    return found | {key: type(found[key]).__name__ for key in words}


@part
def command_line():
    frame = table()
    frame.to_csv("a.csv", index=False)
    with open("b.csv", "w", encoding="cp1252", newline="") as file:
        file.write("Résultats\n")
        frame.replace({"trials": {5: -999}}).to_csv(file, sep=";", decimal=",", index=False)
    runs = {
        "success": "a.csv --formula answer~treated+site --family bernoulli --success good "
        "--focus treated --contrast site[T.west]-site[T.south] --look-every 40 --delta 0.1 "
        "--state state.json --report report.html",
        "trials": "b.csv --formula successes~treated+dose --family binomial --trials trials "
        "--sep ; --decimal , --encoding cp1252 --skip-rows 1 --missing -999 --prior-scale 2",
        "exposure": "a.csv --formula events~treated --family poisson --exposure hours "
        "--method smc --seed 7",
        "dispersion": "a.csv --formula events~site:treated --family negative_binomial "
        "--dispersion 2 --method variational",
        "sigma": "a.csv --formula score~scale(dose) --family gaussian --sigma 1.5",
        "oblivious": "a.csv --formula score~treated --family gaussian --focus treated --oblivious",
    }
    found = {name: command("run", *line.split()) for name, line in runs.items()}
    return found | {"demo": command("demo", "--seed", "1", "--report", "demo.html")}


def monitors():
    """By name, the monitors whose state files are kept: each family under each method, and more."""
    found = {}
    for name, (family, kind) in FAMILIES.items():
        extra = {"successes": {"trials": "trials"}, "events": {"exposure": "hours"}}.get(kind, {})
        for label, method in METHODS.items():
            settings = {"focus": "treated", "method": method, "seed": 5} | extra
            found[f"{name}-{label}"] = ep.Monitor(f"{kind} ~ treated + dose", family, **settings)
    conjugate, formula = ep.NormalInverseGamma(0, [9, 4], 2, 3), "answer ~ site + scale(dose)"
    return found | {
        "sparse": ep.Monitor(formula, prior=ep.SpikeSlab(), method=ep.SMC(64), success="good"),
        "bounded": ep.Monitor("cured ~ dose", prior=ep.Normal(cov=[[4, 1], [1, 2]]), norm_bound=2),
        "oblivious": ep.Monitor("score ~ dose", "gaussian", conjugate, 0.1, "dose", oblivious=True),
    }


def continued(watch):
    """What a monitor of the first 50 rows shows, and what it shows after 40 more."""
    before = of_evidence(watch.sequence.evidence)
    history = watch.catch_up(table(), look_every=35).history()
    return [before, history[["n", "lower", "upper", "running_lower", "p_value"]].to_numpy()]


def signatures():
    """By dotted name, each callable's parameters as [name, kind, default]; None for a value."""
    import inspect

    def parameters(value):
        if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
            return None
        listed = inspect.signature(value).parameters.values()
        return [
            [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in listed
        ]

    plots = "radius", "regret", "sets", "intervals", "smc_health"
    found = {name: getattr(ep, name) for name in ep.__all__}
    found |= {f"plots.{name}": getattr(ep.plots, name) for name in plots}
    found |= {f"simulate.{name}": getattr(ep.simulate, name) for name in ep.simulate.__all__}
    found |= {f"progress.{name}": getattr(ep.progress, name) for name in ("bars", "listening")}
    holders = "ConfidenceSequence ForecasterSequence OptimisticPolicy Monitor ConfidenceSet "
    holders += "MembershipSet Evidence Regret Forecaster EWAForecaster PlugInForecaster"
    for holder in holders.split():
        kind = found[holder]
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        members = dict(inspect.getmembers(kind)) | {field.name: None for field in fields}
        public = [name for name in members if not name.startswith("_") and name != "region"]
        found |= {f"{holder}.{name}": members[name] for name in public}
    found |= dict.fromkeys(["ConfidenceSet", "MembershipSet"])  # made only by the library
    return {name: parameters(value) for name, value in found.items()}
