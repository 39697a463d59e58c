"""Helpers that know nothing of storage or Kubernetes."""
