import msgspec

from moorage.admin.imports import description, objects
from moorage.kube.imports import Member, Report
from moorage.util.quantity import GiB


def test_the_plan_names_the_attributes_class_that_a_claim_loses():
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    names = ("uid", "old_volume", "old_volume_uid", "old_policy", "new_volume", "new_policy")
    member = Member(
        name="data", handle="", report=Report(size_bytes=GiB), **dict.fromkeys(names, "")
    )

    def described(**more):
        saved = objects.saved({"metadata": {"name": "data"}, "spec": spec | more})
        return description.member(msgspec.structs.replace(member, saved_claim=saved), [])

    assert described(volumeAttributesClassName="gold") == [
        *described(),
        "  data loses the old driver's VolumeAttributesClass gold.",
    ]
