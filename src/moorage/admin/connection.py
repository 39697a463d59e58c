"""Finds the cluster as kubectl would."""

from pathlib import Path

from moorage.kube.client import Kube
from moorage.kube.kubeconfig import default_files, merge
from moorage.util.errors import Invalid, choices


def connect(kubeconfig: Path | None, context: str | None) -> Kube:
    files = [kubeconfig] if kubeconfig else default_files()
    if not files and not context:
        return Kube(None)  # in a pod, its service account
    config = merge(files)
    if config.contexts and not (context or config.current_context):
        raise Invalid(f"Give --context. {choices('', config.contexts)}")
    return Kube(config.context(context))
