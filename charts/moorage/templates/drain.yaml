{{- if (.Values.drain).enabled }}
{{- $namespace := .Release.Namespace | quote }}
{{- $labels := include "moorage.labels" . }}
apiVersion: v1
kind: Service
metadata: {name: moorage-drain, namespace: {{ $namespace }}, labels: {{ $labels }}}
spec:
  selector: {{- include "moorage.selector" "controller" | nindent 4 }}
  ports: [{name: webhook, port: 443, targetPort: 8443}]
---
# Each of the controller's replicas adds its own certificate to the caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: moorage-drain, labels: {{ $labels }}}
webhooks:
  - name: drain.moorage.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: moorage-drain, namespace: {{ $namespace }}, path: /evictions}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
    matchConditions:
      - name: not-a-move
        expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:moorage-controller'
    sideEffects: NoneOnDryRun
    # Without an answer the pod is evicted, and its volumes follow once its successor is Pending.
    failurePolicy: Ignore
    timeoutSeconds: 5
{{- end }}
