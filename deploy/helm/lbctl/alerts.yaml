groups:
  - name: lbctl
    rules:
      - alert: LbctlIsDown
        expr: absent(lbctl_ready)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No agent of lbctl can be scraped. Check its DaemonSet."}
      - alert: LbctlVIPHasNoHolder
        expr: sum by (vip) (lbctl_vip_held) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No node holds {{ $labels.vip }}. Run kubectl lb explain {{ $labels.vip }}."}
      - alert: LbctlVIPHasTwoHolders
        expr: sum by (vip) (lbctl_vip_held) > 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Several nodes hold {{ $labels.vip }}. Let VRRP pass between them."}
      - alert: LbctlVIPIsNotAnnounced
        expr: sum by (vip) (lbctl_vip_announced) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No node announces {{ $labels.vip }} by BGP. Run kubectl lb explain {{ $labels.vip }}."}
      - alert: LbctlBGPSessionIsDown
        expr: lbctl_bgp_session_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has no session with {{ $labels.peer }}. Run kubectl lb status for the reason."}
      - alert: LbctlVIPHasNoBackend
        expr: max by (vip) (lbctl_vip_backends{state="healthy"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.vip }} has no healthy backend. Run kubectl lb explain {{ $labels.vip }}."}
      - alert: LbctlProblem
        expr: max by (code) (lbctl_problems) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "lbctl reports {{ $labels.code }}. Run kubectl lb status."}
      - alert: LbctlAgentNotReady
        expr: lbctl_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} could not take over a VIP. Run lbctl doctor there."}
      - alert: LbctlVIPsFlap
        expr: sum(increase(lbctl_vrrp_transitions_total{state="MASTER"}[15m])) > 50
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "VIPs keep moving. Look for lost packets, or a CPU limit on lbctl."}
      - alert: LbctlDriftKeepsComingBack
        expr: increase(lbctl_drift_repairs_total[15m]) > 5
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Something keeps changing lbctl's {{ $labels.kind }} state on {{ $labels.instance }}."}
      - alert: LbctlPoolNearlyFull
        expr: max by (pool) (lbctl_pool_addresses{state="used"}) > 9 * max by (pool) (lbctl_pool_addresses{state="free"})
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Pool {{ $labels.pool }} is over 90% used. Add addresses to it."}
