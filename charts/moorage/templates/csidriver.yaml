{{- /* Kubelet would give every volume a `context` option, which a bind mount can't take. */}}
{{- $directories := list }}
{{- range .Values.pools }}
  {{- if eq .type "directory" }}{{ $directories = append $directories .name }}{{ end }}
{{- end }}
{{- $seLinuxMount := dig "seLinuxMount" "auto" .Values.AsMap | toString }}
{{- if and (eq $seLinuxMount "true") $directories }}
  {{- fail (printf "seLinuxMount is true, but the volumes of the directory pool %s can't be mounted with an SELinux context of their own. Set seLinuxMount to false, or make it a file pool." (first $directories)) }}
{{- end -}}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.moorage.dev
  labels: {{ include "moorage.labels" . }}
spec:
  attachRequired: false
  storageCapacity: true
  fsGroupPolicy: File
  seLinuxMount: {{ or (eq $seLinuxMount "true") (and (eq $seLinuxMount "auto") (not $directories) (not (empty (include "moorage.openshift" .)))) }}
  volumeLifecycleModes: [Persistent]
