"""The kinds of storage that a pool can be made of."""
