"""The total log loss, as sums over chunks of rows."""
