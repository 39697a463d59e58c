"""A node's pools: the pools file, and each pool's records, capacity, health and threads."""
