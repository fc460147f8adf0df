{{/* A cluster has one lbctl, so no name has the release's in it. */}}
{{- define "lbctl.name" -}}
{{ .Values.nameOverride | default .Chart.Name }}
{{- end }}

{{- define "lbctl.fullname" -}}
{{ .Values.fullnameOverride | default (include "lbctl.name" .) }}
{{- end }}

{{- define "lbctl.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "lbctl.fullname" .) | quote }}
{{- end }}

{{- define "lbctl.image" -}}
{{- with .Values.image -}}
image: {{ empty .digest | ternary (printf "%s:%s" .repository (.tag | default $.Chart.AppVersion)) (printf "%s@%s" .repository .digest) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* It takes the root, and more labels. Those cannot replace the name, by which the Pods are selected. */}}
{{- define "lbctl.labels" -}}
{{- $root := first . -}}
{{- $standard := dict
  "app.kubernetes.io/instance" $root.Release.Name
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") -}}
{{ merge (dict "app.kubernetes.io/name" (include "lbctl.name" $root)) (last . | default dict) $root.Values.commonLabels $standard | toJson }}
{{- end }}

{{/* It takes the root, and what follows the full name. */}}
{{- define "lbctl.metadata" -}}
{{- $root := first . -}}
name: {{ print (include "lbctl.fullname" $root) (last .) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{ include "lbctl.labels" (list $root dict) }}
{{- end }}

{{/* Where the agents and the hooks run. */}}
{{- define "lbctl.placement" -}}
hostNetwork: true
nodeSelector: {{ .Values.nodeSelector | toJson }}
tolerations: {{ .Values.tolerations | toJson }}
{{- with .Values.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* A hook's Pod. It takes the root, and the arguments. On the host's network it needs no CNI and no NetworkPolicy. */}}
{{- define "lbctl.hookPod" -}}
{{- $root := first . -}}
restartPolicy: Never
{{ include "lbctl.placement" $root }}
containers:
  - name: lbctl
    {{- include "lbctl.image" $root | nindent 4 }}
    args: {{ concat (rest .) (list (print "--namespace=" $root.Release.Namespace) (print "--selector=app.kubernetes.io/name=" (include "lbctl.name" $root))) | toJson }}
    terminationMessagePolicy: FallbackToLogsOnError
    resources:
      requests: {cpu: 10m, memory: 32Mi}
    securityContext:
      runAsNonRoot: true
      runAsUser: 65534
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
{{- end }}
