"""The copy engine, for copies on one node and between nodes."""
