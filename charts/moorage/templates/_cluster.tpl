{{/*
What the cluster has. Each gives "true" or nothing.
A value that an older chart lacked is missing after `helm upgrade --reuse-values`, hence `dig`.
*/}}

{{/*
Whether Helm was told the cluster's APIs, as it is by a live cluster and by Argo CD. A bare
`helm template` has only a built-in list, which names no kinds.
*/}}
{{- define "moorage.apisKnown" -}}
{{- if .Capabilities.APIVersions.Has "apps/v1/DaemonSet" }}true{{ end }}
{{- end }}

{{/* Whether to make the VolumeSnapshotClass. `auto` leaves it out only if its CRD is known to be missing. */}}
{{- define "moorage.snapshotClass" -}}
{{- $choice := dig "createClass" "auto" .Values.snapshots | toString }}
{{- $possible := or (.Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1") (not (include "moorage.apisKnown" .)) }}
{{- if and .Values.snapshots.className (or (eq $choice "true") (and (eq $choice "auto") $possible)) }}true{{ end }}
{{- end }}

{{- define "moorage.openshift" -}}
{{- $choice := dig "openshift" "auto" .Values.AsMap | toString }}
{{- if or (eq $choice "true") (and (eq $choice "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end }}
{{- end }}
