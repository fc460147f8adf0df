{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: lbctl
  namespace: {{ .Release.Namespace }}
  labels: {{ .Values.podMonitor.labels | toJson }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: lbctl
  podMetricsEndpoints:
    - port: http
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: lbctl
  namespace: {{ .Release.Namespace }}
  labels: {{ .Values.alerts.labels | toJson }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
