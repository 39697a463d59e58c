# values.schema.json checks these. docs/install.md explains them.

image:
  # No image is published. Build the Dockerfile, push it, and name it here.
  repository: moorage
  tag: "" # the chart's appVersion if empty
  pullPolicy: IfNotPresent
imagePullSecrets: []

# For every object and pod. No selector holds them, so they can be changed.
commonLabels: {}

# The pools file, the same for every node.
pools:
  - name: default
    type: file
    path: /var/lib/moorage/default

# By name. Set one to null to leave it out.
storageClasses:
  moorage:
    pool: default
    fsType: xfs
    # true, false, or auto: the cluster's default only while it has no other.
    default: auto
    # Also annotations, reclaimPolicy, volumeBindingMode, allowVolumeExpansion, allowedTopologies,
    # mountOptions, rootMode (in quotes, like "0770"), sectorSize, mkfsOptions and parameters.

snapshots:
  # Bind VolumeSnapshots to contents. Only for a cluster that has no snapshot-controller.
  bind: false
  # The VolumeSnapshotClass. true, false, or auto: unless Helm can see that its CRD is missing.
  createClass: auto
  className: moorage # empty for none
  deletionPolicy: Delete
  annotations: {}
  labels: {}

# Moves, and restores and clones on another node than their source's. Agents reach each other on port 9443.
copies:
  enabled: true
  rate: "" # the most that a node sends in a second, like 100Mi; no limit if empty

# A webhook that holds `kubectl drain` while the volumes of claims with `moorage.dev/on-drain: move`
# are copied ahead. Without it they are copied once their pod has been evicted.
drain:
  enabled: false

# k0s: /var/lib/k0s/kubelet. MicroK8s: /var/snap/microk8s/common/var/lib/kubelet.
kubeletDir: /var/lib/kubelet

# Give the agents an SCC, and the other pods no fixed user. true, false, or auto: if Helm sees its API.
openshift: auto
# Let kubelet mount volumes with a pod's SELinux context, instead of relabelling every file.
# true, false, or auto: on OpenShift, unless there is a directory pool.
seLinuxMount: auto

log:
  level: info
  format: json

node:
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  # Pods that tolerate a taint need their volumes there too.
  tolerations: [{operator: Exists}]
  # No memory limit: e2fsck and copies run here, and kubelet can't mount while the agent is down.
  resources:
    requests: {cpu: 20m, memory: 128Mi}
  maxUnavailable: 1
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  # Reach the pools through the node's /, which must be a shared mount. With false, each pool's path
  # is mounted instead, on every node.
  mountHostRoot: true
  # Put files/12-moorage.rules in the node's /run/udev/rules.d, so that its udev probes no volume.
  udevRules: true

controller:
  replicas: 2
  priorityClassName: system-cluster-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  resources:
    requests: {cpu: 20m, memory: 128Mi}
  affinity: {}
  podAnnotations: {}
  podLabels: {}

# A second stock scheduler that asks Moorage first. Pods choose it with schedulerName.
extender:
  enabled: false
  policy: spread # or pack
  schedulerName: moorage-scheduler
  image:
    repository: "" # kube-scheduler's image, as your cluster's own scheduler names it
    tag: "" # the cluster's version if empty
  resources:
    requests: {cpu: 50m, memory: 128Mi}

monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
