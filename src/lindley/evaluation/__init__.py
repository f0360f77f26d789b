"""Whole studies against simulated truths: scores, calibration and reinforcement learning."""
