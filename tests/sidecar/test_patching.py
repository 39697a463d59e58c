import pytest

from moorage.kube.client import ApiError
from moorage.sidecar.patching import merged, stepped

PATH = "/metadata/annotations"
CLAIM = {"metadata": {"annotations": {"a/b~": "1", "other": "2"}}, "unknown": [{"kept": None}]}


def test_a_merge_changes_only_what_it_names():
    change = {"metadata": {"annotations": {"a/b~": None}, "finalizers": [], "labels": {"x": None}}}
    metadata = {"annotations": {"other": "2"}, "finalizers": [], "labels": {}}
    assert merged(CLAIM, change) == CLAIM | {"metadata": metadata}


def test_steps_test_add_and_remove_keys():
    steps = [
        {"op": "test", "path": f"{PATH}/a~1b~0", "value": "1"},
        {"op": "remove", "path": f"{PATH}/a~1b~0"},
        {"op": "test", "path": "/metadata/labels", "value": None},
        {"op": "add", "path": "/metadata/labels", "value": {"x": ""}},
    ]
    metadata = {"annotations": {"other": "2"}, "labels": {"x": ""}}
    assert stepped(CLAIM, steps) == CLAIM | {"metadata": metadata}


@pytest.mark.parametrize(
    ("path", "value"), [(f"{PATH}/other", None), (PATH, None), ("/metadata/labels/x", "1")]
)
def test_a_failed_test_is_the_api_servers_422(path, value):
    with pytest.raises(ApiError) as caught:
        stepped(CLAIM, [{"op": "test", "path": path, "value": value}])
    assert (caught.value.code, caught.value.causes) == (422, ())
