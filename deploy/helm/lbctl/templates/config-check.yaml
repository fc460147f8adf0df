{{- include "lbctl.defaults" . }}
{{- if .Values.configCheck.hooks }}
{{- $name := include "lbctl.fullname" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "lbctl.metadata" (list . "-check") | nindent 2 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "lbctl.metadata" (list . "-check") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-viewer}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-check, namespace: {{ quote .Release.Namespace }} }
{{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}-check
  namespace: {{ .Release.Namespace | quote }}
  # With the agents' name, it would be taken for one.
  labels: {{ merge (dict "app.kubernetes.io/name" (print $name "-check")) .Values.commonLabels | toJson }}
  annotations:
    helm.sh/hook: {{ join "," .Values.configCheck.hooks }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  serviceAccountName: {{ $name }}-check
  {{- include "lbctl.hookPod" (list . "wait" (print "--configmap=" $name) (print "--timeout=" .Values.configCheck.timeout)) | nindent 2 }}
{{- end }}
