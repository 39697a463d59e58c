"""Volumes as whole disks."""
