"""The CSI handle of an in-tree PV whose plugin was migrated. The stored PV stays as it is."""

import re

from moorage.kube.storage import CsiSource, PersistentVolume

MIGRATED_TO = "pv.kubernetes.io/migrated-to"
RESIZER = "volume.kubernetes.io/storage-resizer"

_ZONE_LABELS = ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone")


def csi_source(volume: PersistentVolume) -> CsiSource:
    """The PV's own CSI source, else its translation. The driver is empty if it has neither."""
    spec = volume.spec
    if old := spec.aws_elastic_block_store:
        return CsiSource(
            "ebs.csi.aws.com", re.sub(r"^aws://[^/]*/+", "", old.volume_id), old.fs_type
        )
    if old := spec.gce_persistent_disk:
        handle = f"projects/UNSPECIFIED/{_gce_location(volume)}/disks/{old.pd_name}"
        return CsiSource("pd.csi.storage.gke.io", handle, old.fs_type)
    if old := spec.azure_disk:
        return CsiSource("disk.csi.azure.com", old.disk_uri, old.fs_type)
    if old := spec.azure_file:
        group = volume.annotations.get("kubernetes.io/azure-file-resource-group", "")
        account = re.sub(r"^azure-storage-account-(.+)-secret$", r"\1", old.secret_name)
        namespace = old.secret_namespace or (spec.claim_ref.namespace if spec.claim_ref else "")
        parts = (group, account, old.share_name, volume.name, namespace)
        return CsiSource("file.csi.azure.com", "#".join(parts))
    if old := spec.cinder:
        return CsiSource("cinder.csi.openstack.org", old.volume_id, old.fs_type)
    if old := spec.vsphere_volume:
        return CsiSource("csi.vsphere.vmware.com", old.volume_path, old.fs_type)
    if old := spec.portworx_volume:
        return CsiSource("pxd.portworx.com", old.volume_id, old.fs_type)
    return spec.csi


def _gce_location(volume: PersistentVolume) -> str:
    zone = next(filter(None, map(volume.labels.get, _ZONE_LABELS)), "UNSPECIFIED")
    first, *others = zone.split("__")
    return f"regions/{first.rpartition('-')[0]}" if others else f"zones/{first}"
