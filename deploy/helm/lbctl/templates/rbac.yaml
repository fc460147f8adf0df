{{- include "lbctl.defaults" . }}
{{- if .Values.rbac.create }}
{{- $name := include "lbctl.fullname" . | quote }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{ include "lbctl.labels" (list . dict) }}
rules:
  - apiGroups: [""]
    resources: [services, nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Its UID tells this cluster's elections from another's on the same LAN.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Only for pools that have namespaceSelectors.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{ include "lbctl.labels" (list . dict) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }} }
subjects:
  - {kind: ServiceAccount, name: {{ include "lbctl.serviceAccount" . }}, namespace: {{ quote .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lbctl.metadata" (list . "") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}]
    verbs: [list, watch]
  # The ledger of allocated addresses, and the Lease of the agent that writes it.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lbctl-allocations]
    verbs: [get, list, watch, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lbctl-allocations]
    verbs: [get, update]
  # Who holds each VIP, and the requests of "kubectl lb".
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lbctl-holders]
    verbs: [update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lbctl-commands, lbctl-queries]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create] # RBAC cannot limit this by name
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # The agent reads its own Pod's nodeSelector, to know its peers.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  # An agent that stops and finds its DaemonSet gone cleans its node. The watch
  # still tells it so when these rights have been deleted first.
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [{{ $name }}]
    verbs: [get, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "lbctl.metadata" (list . "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects:
  - {kind: ServiceAccount, name: {{ include "lbctl.serviceAccount" . }}, namespace: {{ quote .Release.Namespace }} }
---
# Bind people to these two. A viewer can use every command of "kubectl lb" that changes nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lbctl.metadata" (list . "-viewer") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [lbctl-queries], verbs: [patch]}
---
# An operator can also drain nodes and move VIPs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lbctl.metadata" (list . "-operator") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [lbctl-queries, lbctl-commands], verbs: [patch]}
{{- end }}
