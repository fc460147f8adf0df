{{- include "lbctl.defaults" . }}
{{- /* Its rights exist only while it runs. */}}
{{- if and .Values.uninstallHook.enabled .Values.rbac.create }}
{{- $agents := include "lbctl.fullname" . }}
{{- $name := print $agents "-uninstall" }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $labels := merge (dict "app.kubernetes.io/name" $name) .Values.commonLabels }}
{{- $global := dict "name" $name "labels" $labels "annotations" $hook }}
{{- $local := merge (dict "namespace" .Release.Namespace) $global }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $local }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $global }}
rules:
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $local }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ quote $agents }}], verbs: [delete]}
{{- range $kind, $metadata := dict "ClusterRole" $global "Role" $local }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }} }
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }} }
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{ toJson $local }}
spec:
  backoffLimit: 1
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "lbctl.hookPod" (list . "uninstall" (print "--daemonset=" $agents)) | nindent 6 }}
{{- end }}
