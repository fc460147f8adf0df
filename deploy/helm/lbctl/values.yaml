image:
  repository: lbctl
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The full form of the config: vips, pools and bgp. If it is empty, the ConfigMap is left to you.
config: {}

# More flags of "lbctl run", such as --unicast.
extraArgs: []
httpPort: 9412

# The nodes that match are each other's peers. In layer 2, those that hold VIPs must share a LAN.
nodeSelector:
  kubernetes.io/os: linux
# Of those, only the nodes that this picks hold and announce VIPs, as with role=edge. The others only forward.
announceSelector: ""
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: CriticalAddonsOnly, operator: Exists}
priorityClassName: system-node-critical
# Set no CPU limit: a throttled holder would be taken for dead.
resources:
  requests: {cpu: 100m, memory: 64Mi}

# Secrets to mount, each at /etc/lbctl/secrets/NAME: certificates, or the heartbeat's key.
secrets: []

# These two need the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
