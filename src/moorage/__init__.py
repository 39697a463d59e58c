"""Node-local dynamic storage for Kubernetes."""

__version__ = "0.2.0"
