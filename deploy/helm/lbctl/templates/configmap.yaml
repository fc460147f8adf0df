{{- with .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: lbctl
  namespace: {{ $.Release.Namespace }}
data:
  lbctl.yaml: |
    {{- toYaml . | nindent 4 }}
{{- end }}
