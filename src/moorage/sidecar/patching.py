"""Applies a patch as the API server would, for a role that allows an update but no patch."""

from typing import Any

from moorage.kube.client import ApiError
from moorage.kube.objects import Body


def merged(had: Any, change: Any) -> Any:
    """The value after a JSON merge patch."""
    if not isinstance(change, dict):
        return change
    result = dict(had) if isinstance(had, dict) else {}
    for key, value in change.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def stepped(whole: Body, steps: list[Body]) -> Body:
    """The object after a JSON patch that tests, adds and removes the keys of maps."""
    for step in steps:
        keys = [key.replace("~1", "/").replace("~0", "~") for key in step["path"].split("/")[1:]]
        if step["op"] == "test":
            found: Any = whole
            for key in keys:
                found = (found or {}).get(key)
            if found != step["value"]:
                raise ApiError(422, f"{step['path']} has changed.")
        else:
            change = step.get("value")
            for key in reversed(keys):
                change = {key: change}
            whole = merged(whole, change)
    return whole
