apiVersion: v2
name: moorage
description: Node-local dynamic storage for Kubernetes
type: application
version: 0.2.0
appVersion: 0.2.0
# From 1.30 a pod's token names its node, and admission policies are on.
kubeVersion: ">=1.30.0-0"
keywords: [csi, storage, lvm, local]
