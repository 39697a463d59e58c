{{- $namespace := .Release.Namespace | quote }}
{{- $labels := include "moorage.labels" . | fromJson }}
{{- with .Values.monitoring }}

{{- if .serviceMonitor.enabled }}
{{- range list "node" "controller" }}
---
# Prometheus names the job after the Service, and the alert rules go by that name.
apiVersion: v1
kind: Service
metadata:
  name: moorage-{{ . }}
  namespace: {{ $namespace }}
  labels: {{ merge (include "moorage.selector" . | fromYaml) $labels | toJson }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "moorage.selector" . | nindent 4 }}
  ports: [{name: metrics, port: 8080, targetPort: http}]
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: moorage
  namespace: {{ $namespace }}
  labels: {{ merge dict .serviceMonitor.labels $labels | toJson }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: moorage}
  endpoints: [{port: metrics, interval: {{ .serviceMonitor.interval }}}]
{{- end }}

{{- if .alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: moorage
  namespace: {{ $namespace }}
  labels: {{ merge dict .alerts.labels $labels | toJson }}
spec: {{- $.Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: moorage-dashboard
  namespace: {{ $namespace }}
  labels: {{ merge dict .dashboard.labels $labels | toJson }}
data:
  moorage.json: {{ $.Files.Get "monitoring/dashboard.yaml" | fromYaml | toJson | quote }}
{{- end }}

{{- end }}
