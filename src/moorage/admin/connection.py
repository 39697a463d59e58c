"""Finds the cluster as kubectl would."""

import os
from pathlib import Path
from typing import Any

import msgspec
import yaml
from lightkube import KubeConfig

from moorage.kube.client import Kube
from moorage.util.errors import Invalid, choices

# A kubeconfig's lists, and the field that holds each entry's settings.
_SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
_FILE_SETTINGS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


def connect(kubeconfig: Path | None, context: str | None) -> Kube:
    listed = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    found = [Path(name) for name in listed.split(os.pathsep) if os.path.isfile(name)]
    files = [kubeconfig] if kubeconfig else found
    if not files and not context:
        return Kube(None)  # in a pod, its service account
    config = merge(files)
    config.current_context = context or config.current_context
    if config.current_context not in config.contexts:
        wrong = config.current_context
        problem = f"There is no context {wrong!r}." if wrong else "Give --context."
        fix = choices(wrong or "", config.contexts) if config.contexts else "Give --kubeconfig."
        raise Invalid(f"{problem} {fix}")
    return Kube(config)


def merge(files: list[Path]) -> KubeConfig:
    """One kubeconfig made of these files. Where two define one name, the first wins."""
    merged: dict[str, Any] = {section: [] for section in _SECTIONS}
    for file in reversed(files):
        try:
            document = yaml.safe_load(file.read_bytes()) or {}
            for section, field in _SECTIONS.items():
                for entry in document.get(section) or ():
                    settings = _with_absolute_paths(entry.get(field) or {}, file.absolute().parent)
                    merged[section].append({"name": entry["name"], field: settings})
        except OSError as error:
            raise Invalid(f"The kubeconfig {file} can't be read: {error.strerror}.") from None
        except (yaml.YAMLError, AttributeError, KeyError, TypeError):
            raise Invalid(f"{file} is not a kubeconfig. Give another with --kubeconfig.") from None
        if current := document.get("current-context"):
            merged["current-context"] = current
    try:
        return KubeConfig.from_dict(merged)
    except msgspec.ValidationError as error:
        raise Invalid(f"The kubeconfig is wrong: {error}.") from None


def _with_absolute_paths(settings: dict[str, Any], directory: Path) -> dict[str, Any]:
    files = {key: str(directory / settings[key]) for key in _FILE_SETTINGS if settings.get(key)}
    return settings | files
