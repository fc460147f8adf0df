apiVersion: v1
kind: Namespace
metadata:
  name: lbctl-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lbctl
  namespace: lbctl-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lbctl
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
  name: lbctl
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lbctl}
subjects:
  - {kind: ServiceAccount, name: lbctl, namespace: lbctl-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lbctl
  namespace: lbctl-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lbctl]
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
    resourceNames: [lbctl]
    verbs: [get, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lbctl
  namespace: lbctl-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lbctl}
subjects:
  - {kind: ServiceAccount, name: lbctl, namespace: lbctl-system}
---
# Bind people to these two. A viewer can use every command of "kubectl lb" that changes nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lbctl-viewer
  namespace: lbctl-system
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [lbctl], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [lbctl-queries], verbs: [patch]}
---
# An operator can also drain nodes and move VIPs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lbctl-operator
  namespace: lbctl-system
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [lbctl], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [lbctl-queries, lbctl-commands], verbs: [patch]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: lbctl
  namespace: lbctl-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: lbctl
  minReadySeconds: 5
  # One node at a time, and only once the last is ready to take VIPs back.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lbctl
    spec:
      serviceAccountName: lbctl
      hostNetwork: true
      priorityClassName: system-node-critical
      # The nodes that match are each other's peers, and must share a LAN.
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: CriticalAddonsOnly, operator: Exists}
      containers:
        - name: lbctl
          image: lbctl:dev # see docs/install.md
          imagePullPolicy: IfNotPresent
          args: [run, --configmap=lbctl-system/lbctl, --daemonset=lbctl-system/lbctl]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          securityContext:
            privileged: true
          ports:
            - {name: http, containerPort: 9412}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          # With a CPU limit, a throttled holder would be taken for dead.
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          volumeMounts:
            - {name: run, mountPath: /run/lbctl}
            - {name: state, mountPath: /var/lib/lbctl}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
            - {name: dbus, mountPath: /run/dbus, readOnly: true}
      volumes:
        - {name: run, hostPath: {path: /run/lbctl, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/lbctl, type: DirectoryOrCreate}}
        - {name: modules, hostPath: {path: /lib/modules}}
        - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
        - {name: dbus, hostPath: {path: /run/dbus, type: DirectoryOrCreate}}
