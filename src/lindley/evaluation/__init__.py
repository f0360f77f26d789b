"""Whole studies against simulated truths: comparison and calibration."""
