"""The confidence sequences, on arrays."""
