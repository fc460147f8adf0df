{{- include "lbctl.defaults" . }}
{{- with .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lbctl.metadata" (list $ "") | nindent 2 }}
data:
  lbctl.yaml: |
    {{- toYaml . | nindent 4 }}
{{- end }}
