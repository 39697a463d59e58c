"""The sandbox's snapshot CRDs hold what real clusters' do."""

import hashlib
import json
from importlib.resources import files

import yaml

# What `digest` gives for each CRD of kubernetes-csi/external-snapshotter at commit afb2f0d85e00.
# Take a new one from upstream's file, never from ours.
UPSTREAM = {
    "VolumeSnapshotClass": "3b21efdca66813f41f53ce20d6c7bfa7d872f57b88d65fc2ca85bfa6b6460e9c",
    "VolumeSnapshotContent": "1fd688f91ec3f25599354078813d7f3b1dc60cc1d22cc2e26f8bb0f1f33d16e2",
    "VolumeSnapshot": "3f5c280065e5f580d837dc80e69efd6c95eee3766c6e55792be113ce74ca76fc",
    "VolumeGroupSnapshotClass": "5d0ba5358afac0aea2a994a3aa98ecdabbc9ef51befd3a1b6f2b16486a0af2af",
    "VolumeGroupSnapshotContent": (
        "fb556a82a3bfa264b8e39ed1466ae477f1277f7d8760257e124780859f0f9125"
    ),
    "VolumeGroupSnapshot": "4ac18eefbacbf08b9716ebd9da83b88ccfea07f66d540bdf296bbcf1cd50681a",
}
OURS = [
    definition
    for name in ("snapshot-crds", "group-snapshot-crds")
    for definition in yaml.safe_load_all(
        (files("moorage.sandbox") / f"manifests/{name}.yaml").read_text()
    )
]


def shape(schema):
    """Less the prose, and with only the presence of what is worded differently."""
    kept = {key: value for key, value in schema.items() if key != "description"}
    for key in {"x-kubernetes-validations", "pattern"} & kept.keys():
        kept[key] = True
    if "items" in kept:
        kept["items"] = shape(kept["items"])
    kept["properties"] = {name: shape(each) for name, each in kept.get("properties", {}).items()}
    return kept


def served(definition):
    spec = definition["spec"]
    (version,) = (each for each in spec["versions"] if each["name"] == "v1")
    schema = shape(version["schema"]["openAPIV3Schema"])
    for implied in ("apiVersion", "kind", "metadata"):
        schema["properties"].pop(implied, None)
    return spec["names"], spec["scope"], version["name"], version.get("subresources", {}), schema


def digest(definition):
    text = json.dumps([definition["spec"]["group"], *served(definition)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def test_same_shape_as_upstream():
    assert {crd["spec"]["names"]["kind"]: digest(crd) for crd in OURS} == UPSTREAM
