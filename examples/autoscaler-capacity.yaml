# Tells cluster-autoscaler how large a volume of this class fits on a new node.
# See docs/autoscaling.md.
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata:
  name: moorage-new-nodes
storageClassName: moorage
capacity: 800Gi
nodeTopology:
  matchLabels:
    cluster-autoscaler.kubernetes.io/template-node: "true"
