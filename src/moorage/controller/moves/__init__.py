"""Moves volumes with their pods, by request or because a node is drained."""
