"""The two ends of a move, which `pools/move_rules.py` keeps from both being the volume."""
