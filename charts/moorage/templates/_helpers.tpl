{{/* A cluster has one driver of this name, so no object is named after the release. */}}

{{/* Takes labels that the user gave, and passes them on as JSON unless a selector goes by one. */}}
{{- define "moorage.givenLabels" -}}
{{- range $key, $_ := pick . "app.kubernetes.io/name" "app.kubernetes.io/component" }}
  {{- fail (printf "Moorage's pods are selected by the label %s. Remove it from commonLabels and podLabels." $key) }}
{{- end }}
{{- toJson . }}
{{- end }}

{{/* Every object's labels, as JSON. */}}
{{- define "moorage.labels" -}}
{{- $common := include "moorage.givenLabels" (.Values.commonLabels | default dict) | fromJson }}
{{- merge $common (dict "app.kubernetes.io/name" "moorage" "app.kubernetes.io/version" .Chart.AppVersion) | toJson }}
{{- end }}

{{/* A pod's labels, as JSON. Takes the root, the component's name and its values. */}}
{{- define "moorage.podLabels" -}}
{{- $given := merge dict ((index . 2).podLabels | default dict) ((first .).Values.commonLabels | default dict) }}
{{- $selector := include "moorage.selector" (index . 1) | fromYaml }}
{{- merge $selector (include "moorage.givenLabels" $given | fromJson) | toJson }}
{{- end }}

{{/* Takes the component's name. */}}
{{- define "moorage.selector" -}}
app.kubernetes.io/name: moorage
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Where a pod runs. Takes the root and the component's values. */}}
{{- define "moorage.placement" -}}
{{- $values := index . 1 -}}
priorityClassName: {{ $values.priorityClassName | quote }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
{{- with $values.affinity }}
affinity: {{ toJson . }}
{{- end }}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
enableServiceLinks: false
{{- end }}

{{- define "moorage.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What the containers of both daemons have in common. */}}
{{- define "moorage.daemon" -}}
{{ include "moorage.image" . }}
env:
  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
ports:
  - {name: http, containerPort: 8080}
terminationMessagePolicy: FallbackToLogsOnError
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 180
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
{{- end }}

{{- define "moorage.daemonFlags" -}}
- --http-endpoint=:8080
- --log-level={{ .Values.log.level }}
- --log-format={{ .Values.log.format }}
{{- end }}

{{- define "moorage.privileged" -}}
privileged: true
runAsUser: 0
runAsGroup: 0
# A pool whose path isn't mounted must not be made inside the container, to vanish with it.
readOnlyRootFilesystem: true
{{- end }}

{{- define "moorage.unprivileged" -}}
runAsNonRoot: true
{{- if not (include "moorage.openshift" .) }}{{/* OpenShift gives each namespace its own users. */}}
runAsUser: 65532
runAsGroup: 65532
{{- end }}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes the root, the kind of role, its name, and the service account that gets it. */}}
{{- define "moorage.grant" -}}
{{- $namespace := (first .).Release.Namespace -}}
{{- $kind := index . 1 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ index . 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $namespace | quote }}
  {{- end }}
  labels: {{ include "moorage.labels" (first .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index . 2 }}}
subjects: [{kind: ServiceAccount, name: {{ index . 3 }}, namespace: {{ $namespace | quote }}}]
{{- end }}
