"""Volumes as directories with a quota."""
