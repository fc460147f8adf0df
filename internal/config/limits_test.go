package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

func TestAliasesCannotMultiplyTheWork(t *testing.T) {
	long := strings.Repeat("x", 500_000)
	// wide has some 300,000 values in a few kilobytes, and is valid.
	wide := "{vips: [{address: 192.0.2.1, ports: [{port: 1, backends: &a [" + strings.Repeat("10.0.0.1,", 1000) + "]}," + repeat(300, "{port: 1NUMBER, backends: *a},") + "]}]}"
	configMap := "kind: ConfigMap\ndata: {lbctl.yaml: '" + wide + "'}\n---\n"
	if r := ParseAny([]byte(configMap)); len(r.Errors) > 0 {
		t.Error(r.Errors)
	}
	for text, want := range map[string]string{
		"neighbours:\n- &a " + long + "\nvips: [" + strings.Repeat("*a,", 150_000) + "]": "line 3: more than the limit of 16 MiB once aliases are expanded; use fewer aliases",
		"pools: &a\n  ? " + long + "\n  : 1\nvips: [" + strings.Repeat("*a,", 100) + "]": "line 4: more than the limit of 16 MiB",
		strings.Repeat(configMap, 50): `key "lbctl.yaml", line 5: more than the limit of 500000 values`,
		"kind: List\nitems: [&a {kind: ConfigMap, data: {192.0.2.1: '#" + long + "'}}, " + strings.Repeat("*a,", 20) + "]": "limit of 1 MiB",
	} {
		if r := ParseAny([]byte(text)); len(r.Errors) != 1 || !strings.Contains(r.Errors[0].Error(), want) {
			t.Errorf("%.40q gave %d errors, want one with %q: %.200s", text, len(r.Errors), want, fmt.Sprint(r.Errors[:min(1, len(r.Errors))]))
		}
	}
	check := "{<<: [&a {<<: [&b {type: tcp}" + strings.Repeat(", *b", 100) + "]}" + strings.Repeat(", *a", 100) + "]}"
	if _, err := ParseRequest(&model.LoadBalancer{Annotations: map[string]string{"check": check}}); !strings.Contains(fmt.Sprint(err), "limit of 1000 values") {
		t.Errorf("the annotation gave %v", err)
	}
}

func TestTooManyVIPs(t *testing.T) {
	file := func(n int) []byte { return []byte("vips:\n" + repeat(n, "- address: ADDRESS\n")) }
	if r := ParseAny(file(model.MaxVIPs)); len(r.Errors) > 0 {
		t.Error(r.Errors)
	}
	for _, text := range []string{string(file(model.MaxVIPs + 1)), "kind: ConfigMap\ndata:\n" + repeat(model.MaxVIPs+1, "  ADDRESS: web\n")} {
		wantError(t, text, ParseAny([]byte(text)), "6001 VIPs are more than the limit of 6000; remove some")
	}
	// An agent gets every entry, since it alone knows which ones it serves already.
	if r := ParseFile(file(model.MaxVIPs + 1)); len(r.VIPs) != model.MaxVIPs+1 || len(r.Errors) > 0 {
		t.Errorf("an agent got %d VIPs and %v", len(r.VIPs), r.Errors)
	}
}
