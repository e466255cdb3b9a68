"""Each built-in family, with the law in `oracles` that simulates outcomes for it."""

import ewa_pp as ep

FAMILIES = [
    ("bernoulli", "bernoulli"),
    ("binomial", "binomial"),
    ("poisson", "poisson"),
    (ep.NegativeBinomial(3.0), "poisson"),
    (ep.Gaussian(1.0), "gaussian"),
    ("gaussian", "gaussian"),
]
