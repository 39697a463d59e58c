{{- $kubelet := clean .Values.kubeletDir }}
{{- /*
The agent finds its pools beneath the node's root, so no node needs the paths of pools that it lacks.
Without that mount, every pool's path is mounted on every node.
*/}}
{{- $hostRoot := dig "mountHostRoot" true .Values.node }}
{{- $udev := dig "udevRules" true .Values.node }}
{{- $paths := list }}
{{- $lvm := false }}
{{- range .Values.pools }}
  {{- if and .path (not $hostRoot) }}{{ $paths = append $paths (clean .path) | uniq | sortAlpha }}{{ end }}
  {{- if and .backingFile (not $hostRoot) }}{{ $paths = append $paths (dir .backingFile) | uniq | sortAlpha }}{{ end }}
  {{- if eq .type "lvm" }}{{ $lvm = true }}{{ end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: moorage-pools
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "moorage.labels" . }}
data:
  pools.yaml: |
    {{- dict "pools" .Values.pools | toYaml | nindent 4 }}
{{- if $udev }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: moorage-udev-rules
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "moorage.labels" . }}
data: {{- (.Files.Glob "files/*.rules").AsConfig | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: moorage-node
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "moorage.labels" . }}
spec:
  selector:
    matchLabels: {{- include "moorage.selector" "node" | nindent 6 }}
  updateStrategy:
    # Never a surge: a pool admits one agent at a time.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ .Values.node.maxUnavailable }}}
  template:
    metadata:
      labels: {{ include "moorage.podLabels" (list . "node" .Values.node) }}
      annotations: {{ merge dict (.Values.node.podAnnotations | default dict) (dict "kubectl.kubernetes.io/default-container" "node") | toJson }}
    spec:
      serviceAccountName: moorage-node
      {{- include "moorage.placement" (list . .Values.node) | nindent 6 }}
      initContainers:
        - name: prepare
          {{- include "moorage.image" . | nindent 10 }}
          command: [sh, -ec]
          args:
            # The agent sets loop devices up through /sys. The node's is read-only in kind, and a
            # container runtime may leave the pod's own so, even when the pod is privileged.
            - |
              mount -o remount,rw /sys
              {{- if $udev }}
              install --mode=644 /etc/moorage/*.rules /run/udev/rules.d
              {{- end }}
          {{- if $udev }}
          volumeMounts:
            - {name: udev-rules, mountPath: /etc/moorage, readOnly: true}
            - {name: udev, mountPath: /run/udev/rules.d}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.node.resources }}
          securityContext: {{- include "moorage.privileged" . | nindent 12 }}
      containers:
        - name: node
          args:
            - node
            - --pools=/etc/moorage/pools.yaml
            - {{ printf "--kubelet-dir=%s" $kubelet | quote }}
            {{- if $hostRoot }}
            - --host-root=/host
            {{- end }}
            {{- if .Values.copies.enabled }}
            - --copy-endpoint=$(POD_IP):9443
            {{- end }}
            {{- with .Values.copies.rate }}
            - --copy-rate={{ . }}
            {{- end }}
            {{- include "moorage.daemonFlags" . | nindent 12 }}
          {{- include "moorage.daemon" . | nindent 10 }}
          resources: {{ toJson .Values.node.resources }}
          securityContext: {{- include "moorage.privileged" . | nindent 12 }}
          volumeMounts:
            - {name: pools, mountPath: /etc/moorage, readOnly: true}
            - {name: dev, mountPath: /dev}
            - {name: kubelet, mountPath: {{ quote $kubelet }}, mountPropagation: Bidirectional}
            {{- if $hostRoot }}
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            {{- end }}
            {{- range $index, $path := $paths }}
            - {name: host-{{ $index }}, mountPath: {{ quote $path }}, mountPropagation: HostToContainer}
            {{- end }}
            {{- if $lvm }}
            # The host's own lvm must wait for our locks, and we for its.
            - {name: lvm-locks, mountPath: /run/lock/lvm}
            - {name: lvm-run, mountPath: /run/lvm}
            {{- end }}
      volumes:
        - {name: pools, configMap: {name: moorage-pools}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: kubelet, hostPath: {path: {{ quote $kubelet }}, type: Directory}}
        {{- if $hostRoot }}
        - {name: host, hostPath: {path: /, type: Directory}}
        {{- end }}
        {{- range $index, $path := $paths }}
        - {name: host-{{ $index }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- if $udev }}
        - {name: udev-rules, configMap: {name: moorage-udev-rules}}
        - {name: udev, hostPath: {path: /run/udev/rules.d, type: DirectoryOrCreate}}
        {{- end }}
        {{- if $lvm }}
        - {name: lvm-locks, hostPath: {path: /run/lock/lvm, type: DirectoryOrCreate}}
        - {name: lvm-run, hostPath: {path: /run/lvm, type: DirectoryOrCreate}}
        {{- end }}
