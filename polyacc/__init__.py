"""A polyhedral compiler from plain Python and C loops to GPU kernels."""
