"""Plumbing that knows nothing of storage or Kubernetes."""
