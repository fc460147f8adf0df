image:
  repository: lbctl
  # Empty for the chart's appVersion.
  tag: ""
  # Like sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The full form of the config: method, vips, pools and bgp. If it is empty, the ConfigMap is left to you.
# config:
#   method: DSR  # pods see the client, and connections survive a failover
#   pools: [{name: lan, addresses: 192.0.2.100-150}]
config: {}

# The nodes that match are each other's peers. In layer 2, those that hold VIPs must share a LAN.
nodeSelector:
  kubernetes.io/os: linux
# Of those, only the nodes that this picks hold and announce VIPs, as with role=edge. The others only forward.
announceSelector: ""
# The agents do not read this. A node that it keeps them off still counts as a peer, and as a silent one.
affinity: {}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: CriticalAddonsOnly, operator: Exists}
priorityClassName: system-node-critical
# Set no CPU limit: a throttled holder would be taken for dead.
resources:
  requests: {cpu: 100m, memory: 64Mi}
# One node at a time, and only once the last is ready to take VIPs back. A node can run only one agent, so there is no surge.
updateStrategy:
  rollingUpdate: {maxUnavailable: 1, maxSurge: 0}

# Runs the agent with a few capabilities, a read-only root and seccomp. Only a short init container is privileged.
restricted: false
# Closes :9412/status. "kubectl lb" then needs the Role lbctl-viewer.
privateStatus: false
# A Secret whose entry "key" signs the heartbeats, the lookups and the tunnels. To change the key, name another Secret.
heartbeatSecret: ""
# Opens the VIPs in firewalld, over the host's D-Bus.
firewalld: false
# Secrets to mount, each at /etc/lbctl/secrets/NAME: certificates, or passwords for BGP.
secrets: []
httpPort: 9412

# More flags of "lbctl run", such as --unicast.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podLabels: {}
podAnnotations: {}
commonLabels: {}

# Set these at the first install only. nameOverride is the label app.kubernetes.io/name, and fullnameOverride names the objects.
nameOverride: ""
fullnameOverride: ""

# Without it, grant what deploy/lbctl.yaml does, and bind the account lbctl-check to lbctl-viewer.
rbac:
  create: true
serviceAccount:
  create: true
  # Empty for the name of the DaemonSet.
  name: ""
  annotations: {}

# A Pod that fails unless all agents run the config. With post-install and post-upgrade here too, so does the release.
configCheck:
  hooks: [test]
  timeout: 4m
# A Job that waits for the nodes to be cleaned, and then takes the addresses out of the Services' status.
uninstallHook:
  enabled: true

# These two need the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
  # Changes to single alerts, as in {LbctlAgentIsDown: {for: 15m, labels: {team: net}}, LbctlIsDown: {enabled: false}}.
  rules: {}
# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
