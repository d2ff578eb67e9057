"""Whole jobs: the phases of a run, and what is made from its models."""
