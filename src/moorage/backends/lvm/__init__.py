"""Volumes as logical volumes, thick or thin."""
