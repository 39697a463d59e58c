"""Placement: the choice of a node for each pod's claims."""
