"""The forecaster's regret, and closed-form bounds on it."""
