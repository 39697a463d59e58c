apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "moorage.labels" . }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "moorage.selector" "controller" | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
  template:
    metadata:
      labels: {{ include "moorage.podLabels" (list . "controller" .Values.controller) }}
      annotations: {{ toJson .Values.controller.podAnnotations }}
    spec:
      serviceAccountName: moorage-controller
      {{- include "moorage.placement" (list . .Values.controller) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "moorage.selector" "controller" | nindent 14 }}
      containers:
        - name: controller
          args:
            - controller
            - --extender-policy={{ .Values.extender.policy }}
            {{- if .Values.snapshots.bind }}
            - --bind-snapshots
            {{- end }}
            {{- if (.Values.drain).enabled }}
            - --webhook-endpoint=:8443
            {{- end }}
            {{- include "moorage.daemonFlags" . | nindent 12 }}
          {{- include "moorage.daemon" . | nindent 10 }}
          resources: {{ toJson .Values.controller.resources }}
          securityContext: {{- include "moorage.unprivileged" . | nindent 12 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "moorage.labels" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "moorage.selector" "controller" | nindent 6 }}
