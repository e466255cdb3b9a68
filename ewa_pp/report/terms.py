"""Plain words for the terms that a page may use. A page explains just those that it has."""

import re

_TERMS = {
    r"looks?": ("Look", "One analysis of all the data so far."),
    r"guardrails?": ("Guardrail", "A metric that need not improve, but must not get worse."),
    r"margins?": ("Margin", "The largest difference that is taken not to matter."),
    r"horizon": ("Horizon", "The planned number of units."),
    r"covariates?": ("Covariate", "Something known of a unit beforehand, such as its age."),
    r"allocation": ("Allocation", "The share of the units that each arm gets."),
    r"leads": ("Lead", "An exploratory finding, which is still to be confirmed."),
    r"clipped": ("Clipped", "A value beyond a metric's bounds is counted as the bound."),
    r"odds ratio": (
        "Odds ratio",
        "The odds of the outcome, over those in the group compared with. 1 is no difference.",
    ),
    r"hazard ratio": (
        "Hazard ratio",
        "How fast events come among those still at risk, over the same in the group compared "
        "with. 1 is no difference.",
    ),
    r"anytime p": (
        "Anytime p",
        "A p-value that needs no correction for repeated looks. The smaller it is, the harder the "
        "data are to put down to chance.",
    ),
    r"anytime-valid": ("Anytime-valid", "It holds however often the data are looked at."),
    r"running (?:interval|[\d.]+%)s?": (
        "Running interval",
        "The values that no look has excluded. The current interval is one look's own.",
    ),
    r"log e|e-values?": (
        "Log e",
        "The logarithm of the e-value, which is this look's evidence against no effect. At the "
        "95% level, 3 or more excludes it.",
    ),
    r"δ": ("δ", "The chance that any interval, at any look, misses the truth."),
    r"joint": (
        "Joint set",
        "All the combinations of coefficients that the data have not excluded. A joint interval "
        "is the range of one coefficient within it.",
    ),
    r"focus(?:ed)?": (
        "Focused interval",
        "One that is built for a single effect, and so is narrower than the joint one. The focus "
        "is the effect that was named in advance.",
    ),
    r"radius|radii": (
        "Radius",
        "How far below the best log likelihood the joint set reaches, in nats (natural logarithms)."
        " Widths grow about as its square root. Each bound is one way to work it out.",
    ),
    r"prior": (
        "Prior",
        "A guess at the coefficients' sizes, made in advance. It affects the width of the "
        "intervals, and never whether they hold.",
    ),
    r"log evidence": (
        "Log evidence",
        "The logarithm of the outcomes' likelihood, averaged over the prior. The certified value "
        "allows for the error of simulation.",
    ),
    r"forecasters?": (
        "Forecaster",
        "A rule that predicts each outcome from the earlier ones. Better predictions give "
        "narrower intervals.",
    ),
}


def explained(text: str, earlier: str = "") -> list[tuple[str, str]]:
    """Each term that is in `text` and not in the `earlier` text, with its meaning."""

    def has(pattern: str, within: str) -> bool:
        return bool(re.search(rf"\b(?:{pattern})\b", within, re.IGNORECASE))

    return [term for key, term in _TERMS.items() if has(key, text) and not has(key, earlier)]
