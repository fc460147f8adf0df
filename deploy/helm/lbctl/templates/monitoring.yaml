{{- include "lbctl.defaults" . }}
{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "lbctl.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "lbctl.labels" (list . .Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ include "lbctl.name" . | quote }}
  podMetricsEndpoints:
    - port: http
{{- end }}
{{- if .Values.alerts.enabled }}
{{- $changes := deepCopy .Values.alerts.rules }}
{{- $spec := .Files.Get "alerts.yaml" | fromYaml }}
{{- range $group := $spec.groups }}
  {{- $rules := list }}
  {{- range $group.rules }}
    {{- $name := .alert | default "" }}
    {{- $change := get $changes $name | default dict }}
    {{- $_ := unset $changes $name }}
    {{- if dig "enabled" true $change }}
      {{- $rules = mergeOverwrite . (omit $change "enabled") | append $rules }}
    {{- end }}
  {{- end }}
  {{- $_ := set $group "rules" $rules }}
{{- end }}
{{- with $changes }}
  {{- printf "alerts.rules: there is no alert %s; docs/alerts.md lists them" (keys . | sortAlpha | join " or ") | fail }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "lbctl.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "lbctl.labels" (list . .Values.alerts.labels) }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lbctl.fullname" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "lbctl.labels" (list . .Values.dashboard.labels) }}
data:
  lbctl.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
