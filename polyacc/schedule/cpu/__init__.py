"""The CPU's strategies."""
