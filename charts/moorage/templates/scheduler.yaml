{{- define "moorage.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: moorage-scheduler
  resourceNamespace: {{ .Release.Namespace | quote }}
profiles:
  - schedulerName: {{ quote .Values.extender.schedulerName }}
extenders:
  - urlPrefix: http://moorage-extender.{{ .Release.Namespace }}.svc:8080
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 5
    nodeCacheCapable: true
    # Without an answer, pods are placed as the stock scheduler would place them.
    ignorable: true
{{- end }}

{{- if .Values.extender.enabled }}
{{- $namespace := .Release.Namespace | quote }}
{{- $labels := include "moorage.labels" . }}
{{- $repository := required "Set extender.image.repository to kube-scheduler's image." .Values.extender.image.repository }}
{{- /* A version may come as v1.34.3-eks-1 or, from --kube-version, as 1.34. Neither is a tag. */}}
{{- $version := semver .Capabilities.KubeVersion.Version }}
{{- $tag := .Values.extender.image.tag | default (printf "v%d.%d.%d" $version.Major $version.Minor $version.Patch) }}
apiVersion: v1
kind: Service
metadata:
  name: moorage-extender
  namespace: {{ $namespace }}
  labels: {{ $labels }}
spec:
  selector: {{- include "moorage.selector" "controller" | nindent 4 }}
  # A replica remembers the pods that it has just been asked about.
  sessionAffinity: ClientIP
  ports: [{name: extender, port: 8080, targetPort: http}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: moorage-scheduler
  namespace: {{ $namespace }}
  labels: {{ $labels }}
data:
  config.yaml: |
    {{- include "moorage.schedulerConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage-scheduler
  namespace: {{ $namespace }}
  labels: {{ $labels }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "moorage.selector" "scheduler" | nindent 6 }}
  template:
    metadata:
      labels: {{ include "moorage.podLabels" (list . "scheduler" .Values.controller) }}
      annotations:
        moorage.dev/config: {{ include "moorage.schedulerConfig" . | sha256sum | quote }}
    spec:
      serviceAccountName: moorage-scheduler
      {{- include "moorage.placement" (list . .Values.controller) | nindent 6 }}
      containers:
        - name: scheduler
          image: {{ printf "%s:%s" $repository (toString $tag) | quote }}
          command: [kube-scheduler, --config=/etc/moorage/config.yaml]
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.extender.resources }}
          securityContext: {{- include "moorage.unprivileged" . | nindent 12 }}
          volumeMounts: [{name: config, mountPath: /etc/moorage, readOnly: true}]
      volumes: [{name: config, configMap: {name: moorage-scheduler}}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: moorage-scheduler, namespace: {{ $namespace }}, labels: {{ $labels }}}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: moorage-{{ . }}, labels: {{ $labels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects: [{kind: ServiceAccount, name: moorage-scheduler, namespace: {{ $namespace }}}]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: moorage-scheduler, namespace: kube-system, labels: {{ $labels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: moorage-scheduler, namespace: {{ $namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: moorage-scheduler-lease, namespace: {{ $namespace }}, labels: {{ $labels }}}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [moorage-scheduler]
    verbs: [get, update]
---
{{ include "moorage.grant" (list . "Role" "moorage-scheduler-lease" "moorage-scheduler") }}
{{- end }}
