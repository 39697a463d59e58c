{{- $isDefault := "storageclass.kubernetes.io/is-default-class" }}
{{- /* `helm template` can't see the cluster, and must not take its default away unawares. */}}
{{- $vacant := not (empty (lookup "v1" "Namespace" "" "kube-system")) }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
  {{- if and (not (get $.Values.storageClasses .metadata.name)) (eq (dig "metadata" "annotations" $isDefault "" .) "true") }}
    {{- $vacant = false }}
  {{- end }}
{{- end }}
{{- $pools := list }}
{{- range .Values.pools }}{{ $pools = append $pools .name }}{{ end }}
{{- range .Values.storageClasses }}
  {{- if and . (eq (dig "annotations" $isDefault (toString .default) .) "true") }}{{ $vacant = false }}{{ end }}
{{- end }}

{{- range $name, $class := .Values.storageClasses }}
{{- with $class }}
{{- $pool := .pool | default "default" }}
{{- if not (has $pool $pools) }}
  {{- fail (printf "storageClasses.%s.pool is %s, which is not in pools. Use one of: %s. Or set storageClasses.%s to null." $name $pool (join ", " $pools) $name) }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
  labels: {{ include "moorage.labels" $ }}
  {{- $default := or (eq (toString .default) "true") (and $vacant (eq (toString .default) "auto")) }}
  annotations: {{ merge dict (.annotations | default dict) (dict $isDefault (toString $default)) | toJson }}
provisioner: csi.moorage.dev
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ .volumeBindingMode | default "WaitForFirstConsumer" }}
allowVolumeExpansion: {{ dig "allowVolumeExpansion" true . }}
{{- with .mountOptions }}
mountOptions: {{ toJson . }}
{{- end }}
{{- with .allowedTopologies }}
allowedTopologies: {{ toJson . }}
{{- end }}
parameters: {{ include "moorage.parameters" (list $name .) }}
{{- end }}
{{- end }}

{{- if include "moorage.snapshotClass" . }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: {{ quote .Values.snapshots.className }}
  labels: {{ merge dict (.Values.snapshots.labels | default dict) (include "moorage.labels" . | fromJson) | toJson }}
  {{- /* Each driver has a default of its own, so this takes nothing from another. */}}
  annotations: {{ merge dict (.Values.snapshots.annotations | default dict) (dict "snapshot.storage.kubernetes.io/is-default-class" "true") | toJson }}
driver: csi.moorage.dev
deletionPolicy: {{ .Values.snapshots.deletionPolicy }}
{{- end }}
