"""All that takes a user's PyMC model or prior: vetting, its rows, its evidence and its sets."""
