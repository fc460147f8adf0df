{{- include "lbctl.defaults" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "lbctl.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "lbctl.labels" (list . dict) }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
