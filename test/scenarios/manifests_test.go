//go:build lab

package scenarios

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/lbctl/lbctl/test/lab"
)

// outside runs a script beside the API server, in the project's folder.
func outside(l *lab.Lab, stdin, script string) (string, error) {
	cmd := l.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Stdin = lab.Root(), strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func mustOutside(l *lab.Lab, stdin, script string) string {
	l.T.Helper()
	out, err := outside(l, stdin, script)
	if err != nil {
		l.T.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

func objects(t *testing.T, manifest string) map[string]any {
	t.Helper()
	byKind := map[string]any{}
	for text := range strings.SplitSeq(manifest, "---\n") {
		var object map[string]any
		if equal(t, "error", yaml.UnmarshalStrict([]byte(text), &object), nil); object != nil && object["kind"] != "Namespace" { // Helm makes that itself
			byKind[object["kind"].(string)] = object
		}
	}
	return byKind
}

const operatorKind = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "%[2]ss.monitoring.coreos.com"},
"spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": "%[1]s", "plural": "%[2]ss"}, "versions": [{"name": "v1", "served": true, "storage": true,
"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`

func TestManifestsAgreeAndAreAccepted(t *testing.T) {
	const helm, accept = "helm template lbctl deploy/helm/lbctl --kube-version 1.34.0 -n lbctl-system ", "kubectl apply --dry-run=server --validate=strict -f -"
	l := native(t, lab.Options{Nodes: 1})
	want := objects(t, mustOutside(l, "", "cat deploy/lbctl.yaml"))
	for _, script := range []string{"kubectl kustomize deploy", helm} {
		manifest := mustOutside(l, "", script)
		if diff := cmp.Diff(want, objects(t, manifest)); diff != "" {
			t.Errorf("%s differs from deploy/lbctl.yaml:\n%s", script, diff)
		}
		mustOutside(l, manifest, accept)
	}

	for _, kind := range []string{"PodMonitor", "PrometheusRule"} {
		mustOutside(l, fmt.Sprintf(operatorKind, kind, strings.ToLower(kind)), "kubectl apply -f - -o name | xargs kubectl wait --for condition=Established")
	}
	everything := mustOutside(l, `{image: {tag: "1", pullSecrets: [a]}, extraArgs: ["--cluster-id=a: b"], httpPort: 81, secrets: [shop.example],
config: {vips: [{address: 192.0.2.10, services: [web]}], bgp: {asn: 4200000000, peers: [{address: 192.0.2.254, asn: 64513}]}}, podMonitor: {enabled: true}, alerts: {enabled: true, labels: {a: b}}}`, helm+"-f -")
	equal(t, "kinds", len(objects(t, everything)), len(want)+3)
	mustOutside(l, everything, accept)
	contains(t, mustOutside(l, everything, "bin/lbctl check -"), "local ASN 4200000000")
	out, _ := outside(l, "extraArg: []", helm+"-f -")
	contains(t, out, "extraArg")

	page := mustOutside(l, "", "cat docs/install.md")
	_, values, _ := strings.Cut(page, "# values.yaml\n")
	values, _, _ = strings.Cut(values, "```")
	contains(t, mustOutside(l, values, helm+"-f - | bin/lbctl check -"), "pool lan")
}

// checkMonitoring compares the alerts, the dashboard and the docs with an agent's metrics.
func checkMonitoring(t *testing.T, l *lab.Lab, exported string) {
	t.Helper()
	mustOutside(l, exported+"\n", "promtool check metrics")
	text, err := os.ReadFile(filepath.Join(lab.Root(), "deploy/dashboard.json"))
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	equal(t, "error", fmt.Sprint(err, json.Unmarshal(text, &dashboard)), "<nil> <nil>")
	rules := mustOutside(l, "", "cat deploy/helm/lbctl/alerts.yaml")
	for i, panel := range dashboard.Panels {
		rules += fmt.Sprintf("      - {record: panel%d, expr: %q}\n", i, panel.Targets[0].Expr)
	}
	mustOutside(l, rules, "promtool check rules /dev/stdin")

	manual := mustOutside(l, "", "cat docs/metrics.md")
	all := exported + mustOutside(l, "", "cat cmd/lbctl/testdata/surface/metrics.txt") // Some need what this lab lacks, such as a router.
	for _, name := range regexp.MustCompile(`lbctl_\w+`).FindAllString(rules+manual, -1) {
		if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `\b`).MatchString(all) {
			t.Errorf("%s is not exported", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (lbctl_\w+)`).FindAllStringSubmatch(exported, -1) {
		contains(t, manual, "`"+match[1])
	}
}
