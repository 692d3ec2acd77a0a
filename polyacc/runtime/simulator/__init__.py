"""What runs and watches simulated kernels."""
