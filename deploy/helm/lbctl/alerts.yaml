groups:
  - name: lbctl
    rules:
      # A series for each Service of each VIP, and one for each VIP with none. A Service with no pod at all has been scaled to zero, and is left out.
      - record: lbctl:vip_users
        expr: |-
          group by (vip, service_namespace, service_name) (lbctl_service_info) unless on (service_namespace, service_name) (lbctl_service_scaled_to_zero == 1)
          or group by (vip) (lbctl_vip_held or lbctl_vip_announced) unless on (vip) lbctl_service_info
      - alert: LbctlIsDown
        expr: absent(lbctl_ready)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No agent of lbctl can be scraped."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlisdown
      - alert: LbctlAgentIsDown
        expr: max(lbctl_silent_peers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the nodes that should run an agent are silent. kubectl lb status names them."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlagentisdown
      - alert: LbctlAgentNotReady
        expr: lbctl_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not take over a VIP."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlagentnotready
      - alert: LbctlNodeIsLeftDrained
        expr: lbctl_drained == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been drained or cordoned for hours."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlnodeisleftdrained
      - alert: LbctlVIPHasNoHolder
        expr: lbctl:vip_users and on (vip) (sum by (vip) (lbctl_vip_held) == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node holds {{ $labels.vip }}{{ with $labels.service_name }} of {{ $labels.service_namespace }}/{{ . }}{{ end }}."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlviphasnoholder
      - alert: LbctlVIPHasTwoHolders
        expr: lbctl:vip_users and on (vip) (sum by (vip) (lbctl_vip_held) > 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Several nodes hold {{ $labels.vip }}{{ with $labels.service_name }} of {{ $labels.service_namespace }}/{{ . }}{{ end }}."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlviphastwoholders
      - alert: LbctlVIPIsNotAnnounced
        expr: lbctl:vip_users and on (vip) (sum by (vip) (lbctl_vip_announced) == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node announces {{ $labels.vip }}{{ with $labels.service_name }} of {{ $labels.service_namespace }}/{{ . }}{{ end }} by BGP."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlvipisnotannounced
      - alert: LbctlVIPHasNoBackup
        expr: lbctl:vip_users and on (vip) (sum by (vip) (lbctl_vip_backup) == 0 and sum by (vip) (lbctl_vip_held) == 1 or sum by (vip) (lbctl_vip_announced) == 1)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Only one node can serve {{ $labels.vip }}{{ with $labels.service_name }} of {{ $labels.service_namespace }}/{{ . }}{{ end }}."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlviphasnobackup
      - alert: LbctlVIPHasNoBackend
        expr: |-
          lbctl:vip_users and on (service_namespace, service_name) (max by (service_namespace, service_name) (lbctl_service_backends{state="healthy"}) == 0)
          or lbctl:vip_users and on (vip) (max by (vip) (lbctl_vip_backends{state="healthy"}) == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.vip }}{{ with $labels.service_name }} of {{ $labels.service_namespace }}/{{ . }}{{ end }} has no healthy backend."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlviphasnobackend
      - alert: LbctlServiceIsPending
        expr: max by (service_namespace, service_name, reason) (lbctl_service_pending)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service_namespace }}/{{ $labels.service_name }} has no address: {{ $labels.reason }}."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlserviceispending
      - alert: LbctlServiceProblem
        expr: max by (service_namespace, service_name, code) (lbctl_service_problems{code!="NoBackends"}) unless on (service_namespace, service_name) lbctl_service_pending
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service_namespace }}/{{ $labels.service_name }} has the problem {{ $labels.code }}."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlserviceproblem
      - alert: LbctlProblem
        expr: max by (code) (lbctl_problems{code!~"NoBackends|NoHolder|TwoHolders"}) > 0 unless on (code) lbctl_service_problems
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "lbctl reports {{ $labels.code }}."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlproblem
      - alert: LbctlBGPSessionIsDown
        expr: lbctl_bgp_session_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no session with {{ $labels.peer }}."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlbgpsessionisdown
      - alert: LbctlVIPsFlap
        expr: sum(increase(lbctl_vrrp_transitions_total{state="MASTER"}[15m])) > 50
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "VIPs keep moving."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlvipsflap
      - alert: LbctlDriftKeepsComingBack
        expr: increase(lbctl_drift_repairs_total[15m]) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Something keeps changing lbctl's {{ $labels.kind }} state on {{ $labels.instance }}."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctldriftkeepscomingback
      - alert: LbctlPoolNearlyFull
        expr: max by (pool) (lbctl_pool_addresses{state="used"}) > 9 * max by (pool) (lbctl_pool_addresses{state="free"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} is over 90% used."
          runbook_url: https://github.com/lbctl/lbctl/blob/main/docs/alerts.md#lbctlpoolnearlyfull
