# Snapshots, at one instant, of the claims that have a label. They must all be on one node:
#   kubectl label pvc data-diary-0 backup=diary-0
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshot
metadata:
  name: diary-0
spec:
  volumeGroupSnapshotClassName: moorage
  source:
    selector:
      matchLabels: {backup: diary-0}
