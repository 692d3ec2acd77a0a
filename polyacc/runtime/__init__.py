"""Runs compiled code: arrays and their transfers, native loading, the simulator and the CUDA driver."""
