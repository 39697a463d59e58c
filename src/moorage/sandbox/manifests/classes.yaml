apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: moorage
provisioner: csi.moorage.dev
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters:
  csi.storage.k8s.io/fstype: xfs
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: moorage
driver: csi.moorage.dev
deletionPolicy: Delete
---
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshotClass
metadata:
  name: moorage
driver: csi.moorage.dev
deletionPolicy: Delete
