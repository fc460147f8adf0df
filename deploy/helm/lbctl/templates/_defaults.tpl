{{/* "helm upgrade --reuse-values" keeps the defaults of the chart that was installed. These are the ones that the first chart lacks. */}}
{{- define "lbctl.defaults" -}}
{{- range $group, $defaults := fromYaml `
rbac: {create: true}
serviceAccount: {create: true}
updateStrategy: {rollingUpdate: {maxUnavailable: 1, maxSurge: 0}}
configCheck: {hooks: [test], timeout: 4m}
uninstallHook: {enabled: true}
commonLabels: {}
alerts: {rules: {}}
dashboard: {labels: {grafana_dashboard: "1"}}` -}}
  {{- $given := get $.Values $group | default dict -}}
  {{- range $key, $value := $defaults -}}
    {{- if not (hasKey $given $key) }}{{ $_ := set $given $key $value }}{{ end -}}
  {{- end -}}
  {{- $_ := set $.Values $group $given -}}
{{- end -}}
{{- end }}
