"""Standbys: copies on another node that follow their volumes, and can take their place."""
