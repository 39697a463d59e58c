"""`moorage move` and `moorage drain`, and what `recover` does about a move that etcd lost."""
