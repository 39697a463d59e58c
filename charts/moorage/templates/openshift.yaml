{{- if include "moorage.openshift" . }}
# For the agents alone. The other pods run under OpenShift's own restricted-v2.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: moorage-node
  labels: {{ include "moorage.labels" . }}
allowPrivilegedContainer: true
allowPrivilegeEscalation: true
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
volumes: [configMap, hostPath, projected]
# Older releases of OpenShift require these four, even when they are empty.
priority: 0
allowedCapabilities: []
defaultAddCapabilities: []
requiredDropCapabilities: []
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-node-scc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "moorage.labels" . }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [moorage-node]
    verbs: [use]
---
{{ include "moorage.grant" (list . "Role" "moorage-node-scc" "moorage-node") }}
{{- end }}
