"""The classes that the chart renders, from values as users type them."""

import pytest

from moorage.api import parameters
from tests.install.rendering import render, template

pytestmark = pytest.mark.root

IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
SNAPSHOT_CLASS = "VolumeSnapshotClass", "moorage"
# As Argo CD tells Helm of a cluster: by versions, and by kinds.
A_CLUSTER = "--api-versions=apps/v1", "--api-versions=apps/v1/DaemonSet"
ITS_SNAPSHOT_CRDS = "--api-versions=snapshot.storage.k8s.io/v1"


def values_of(typed):
    return f"storageClasses: {{moorage: {{{typed}}}}}"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("sectorSize: 512", {"sectorSize": "512"}),
        ("parameters: {sectorSize: 4096}", {"sectorSize": "4096"}),
        ("rootMode: '0770'", {"rootMode": "0770"}),
        ("rootMode: 2775", {"rootMode": "2775"}),
        ("parameters: {rootMode: 750}", {"rootMode": "750"}),
        (
            "fsType: ext4, mkfsOptions: -i 4096",
            {parameters.FSTYPE: "ext4", "mkfsOptions": "-i 4096"},
        ),
        ("fstype: btrfs", {parameters.FSTYPE: "btrfs"}),
        ("parameters: {fsType: ext4}", {parameters.FSTYPE: "ext4"}),
        ("fsType: ext4, parameters: {fstype: ext4}", {parameters.FSTYPE: "ext4"}),
    ],
)
def test_parameters_reach_the_class_as_text_that_the_driver_takes(typed, expected):
    given = render(values_of(typed))["StorageClass", "moorage"]["parameters"]

    assert given == {"pool": "default", parameters.FSTYPE: "xfs"} | expected
    assert parameters.parse(given).filesystem == given[parameters.FSTYPE]


def test_set_on_the_command_line_keeps_a_leading_zero():
    flag = "--set=storageClasses.moorage.rootMode=0770,storageClasses.moorage.sectorSize=512"
    given = render({}, flag)["StorageClass", "moorage"]["parameters"]
    assert (given["rootMode"], given["sectorSize"]) == ("0770", "512")


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        (
            "rootMode: 0770",
            "504 as its rootMode, which is how YAML reads 0770. Put the mode in quotes",
        ),
        ("parameters: {rootMode: 02777}", "how YAML reads 02777"),
        ("rootMode: rwx", "rootMode"),
        ("sectorSize: 1024", "sectorSize"),
        ("sectorSize: 512, parameters: {sectorSize: '512'}", "Remove one"),
        ("fsType: ext4, parameters: {fstype: xfs}", "both ext4 and xfs"),
        ("allowedTopologies: [{key: zone, values: [a]}]", "matchLabelExpressions"),
    ],
)
def test_what_could_be_misread_is_refused(typed, words):
    result = template(values_of(typed))
    assert result.returncode != 0
    assert words in result.stderr


def test_classes_take_annotations_which_may_choose_the_default():
    notes = {"note": 'a: "b" {{ c }}', IS_DEFAULT: "true"}
    snapshots = {"annotations": {"note": "d"}, "labels": {"backup": "true"}}

    rendered = render({"storageClasses": {"b": {"annotations": notes}}, "snapshots": snapshots})

    assert rendered["StorageClass", "b"]["metadata"]["annotations"] == notes
    assert rendered["StorageClass", "moorage"]["metadata"]["annotations"] == {IS_DEFAULT: "false"}
    metadata = rendered[SNAPSHOT_CLASS]["metadata"]
    assert (metadata["annotations"]["note"], metadata["labels"]["backup"]) == ("d", "true")


@pytest.mark.parametrize(
    ("snapshots", "flags", "made"),
    [
        ({}, (), True),
        ({}, (*A_CLUSTER, ITS_SNAPSHOT_CRDS), True),
        ({}, A_CLUSTER, False),
        ({"createClass": True}, A_CLUSTER, True),
        ({"createClass": False}, (), False),
        ({"className": ""}, (ITS_SNAPSHOT_CRDS,), False),
    ],
)
def test_the_snapshot_class_is_left_out_only_if_unwanted_or_impossible(snapshots, flags, made):
    assert (SNAPSHOT_CLASS in render({"snapshots": snapshots}, *flags)) is made
