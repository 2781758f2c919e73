"""Evaluation data sets, scoring, reports and benchmark submissions."""
