//go:build lab

package scenarios

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

// healthySeries are those of two agents that serve shop/cart.
const healthySeries = `lbctl_ready{instance="a"} 1
lbctl_ready{instance="b"} 1
lbctl_drained{instance="b"} 0
lbctl_silent_peers{instance="a"} 0
lbctl_vip_held{instance="a",vip="V"} 1
lbctl_vip_held{instance="b",vip="V"} 0
lbctl_vip_backup{instance="b",vip="V"} 1
lbctl_service_info{CART,vip="V"} 1
lbctl_service_backends{CART,state="healthy"} 2
lbctl_service_backends{CART,state="unhealthy"} 0
`

// TestAlerts has promtool say which alerts fire, five hours after some series have changed.
func TestAlerts(t *testing.T) {
	t.Parallel()
	const (
		noPods  = `lbctl_service_backends{CART,state="healthy"} 0; lbctl_problems{code="NoBackends"} 1; lbctl_service_problems{CART,code="NoBackends"} 1; `
		zero    = noPods + `lbctl_service_scaled_to_zero{CART} 1; `
		unheld  = `lbctl_vip_held{instance="a",vip="V"} 0; lbctl_problems{code="NoHolder"} 1; `
		warning = `,severity="warning"}`
		page    = `,severity="critical"}`
	)
	var tests []any
	for changes, firing := range map[string]string{
		``:                                    ``,
		zero:                                  ``,
		zero + unheld:                         ``,
		unheld:                                `LbctlVIPHasNoHolder",CART,vip="V"` + page,
		`lbctl_vip_held{vip="W"} 0`:           `LbctlVIPHasNoHolder",vip="W"` + page,
		`lbctl_vip_announced{vip="V"} 0`:      `LbctlVIPIsNotAnnounced",CART,vip="V"` + page,
		`lbctl_vip_announced{vip="W"} 1`:      `LbctlVIPHasNoBackup",vip="W"` + warning,
		`lbctl_ready{instance="b"} 0`:         `LbctlAgentNotReady",instance="b"` + warning,
		`lbctl_drained{instance="b"} 1`:       `LbctlNodeIsLeftDrained",instance="b"` + warning,
		`lbctl_silent_peers{instance="a"} 1`:  `LbctlAgentIsDown"` + warning,
		`lbctl_problems{code="BadConfig"} 1`:  `LbctlProblem",code="BadConfig"` + warning,
		`lbctl_bgp_session_up{peer="rack"} 0`: `LbctlBGPSessionIsDown",peer="rack"` + warning,

		`lbctl_ready{instance="a"} _; lbctl_ready{instance="b"} _`: `LbctlIsDown"` + page,
		`lbctl_vip_held{instance="b",vip="V"} 1`:                   `LbctlVIPHasTwoHolders",CART,vip="V"` + page,
		`lbctl_vip_backup{instance="b",vip="V"} 0`:                 `LbctlVIPHasNoBackup",CART,vip="V"` + warning,
		noPods: `LbctlVIPHasNoBackend",CART,vip="V"` + page,
		`lbctl_vip_held{vip="W"} 1; lbctl_vip_backends{vip="W",state="healthy"} 0`:                      `LbctlVIPHasNoBackend",vip="W"` + page,
		`lbctl_service_pending{CART,reason="NoPool"} 1; lbctl_service_problems{CART,code="NoPool"} 1`:   `LbctlServiceIsPending",CART,reason="NoPool"` + warning,
		`lbctl_problems{code="PortClash"} 1; lbctl_service_problems{CART,code="PortClash"} 1`:           `LbctlServiceProblem",CART,code="PortClash"` + warning,
		`lbctl_vrrp_transitions_total{state="MASTER"} 0+9`:                                              `LbctlVIPsFlap"` + warning,
		`lbctl_drift_repairs_total{kind="ipvs"} 0+1`:                                                    `LbctlDriftKeepsComingBack",kind="ipvs"` + warning,
		`lbctl_pool_addresses{pool="p",state="used"} 19; lbctl_pool_addresses{pool="p",state="free"} 1`: `LbctlPoolNearlyFull",pool="p"` + warning,
	} {
		tests = append(tests, alertTest(changes, firing))
	}
	rules := filepath.Join(lab.Root(), "deploy/helm/lbctl/alerts.yaml")
	text, _ := json.Marshal(map[string]any{"rule_files": []string{rules}, "evaluation_interval": "5m", "tests": tests})
	promtool := exec.Command("promtool", "test", "rules", "/dev/stdin")
	promtool.Stdin = strings.NewReader(string(text))
	if out, err := promtool.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}

	file, _ := os.ReadFile(rules)
	manual, err := os.ReadFile(filepath.Join(lab.Root(), "docs/alerts.md"))
	equal(t, "error", err, nil)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(string(file), -1) {
		contains(t, string(text), alert[1]+`\"`)
		contains(t, string(file), "docs/alerts.md#"+strings.ToLower(alert[1])+"\n")
		contains(t, string(manual), "## "+alert[1]+"\n")
	}
}

func alertTest(changes, firing string) any {
	expand := strings.NewReplacer("CART", `service_namespace="shop",service_name="cart"`, "; ", "\n").Replace
	values, series, samples := map[string]string{}, []any{}, []any{}
	for line := range strings.Lines(expand(healthySeries + changes)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if values[name] = value + "+0x300"; strings.ContainsAny(value, "+_") {
			values[name] = value + "x300"
		}
	}
	for name, value := range values {
		series = append(series, map[string]string{"series": name, "values": value})
	}
	if firing != "" {
		samples = append(samples, map[string]any{"labels": fmt.Sprintf(`ALERTS{alertstate="firing",alertname="%s`, expand(firing)), "value": 1})
	}
	return map[string]any{"name": changes, "interval": "1m", "input_series": series, "promql_expr_test": []any{map[string]any{"expr": "ALERTS", "eval_time": "5h", "exp_samples": samples}}}
}
