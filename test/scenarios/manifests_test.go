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
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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

// objects leaves out what only Helm has: its labels, its hooks, and the account of its test.
func objects(t *testing.T, manifest string) map[string]any {
	t.Helper()
	byName := map[string]any{}
	for text := range strings.SplitSeq(manifest, "---\n") {
		var object unstructured.Unstructured
		equal(t, "error", yaml.UnmarshalStrict([]byte(text), &object.Object), nil)
		if object.Object == nil || object.GetKind() == "Namespace" || object.GetAnnotations()["helm.sh/hook"] != "" || object.GetName() == "lbctl-check" {
			continue
		}
		object.SetLabels(nil)
		for _, label := range []string{"app.kubernetes.io/instance", "app.kubernetes.io/version", "app.kubernetes.io/managed-by", "helm.sh/chart"} {
			unstructured.RemoveNestedField(object.Object, "spec", "template", "metadata", "labels", label)
		}
		byName[object.GetKind()+" "+object.GetName()] = object.Object
	}
	return byName
}

const operatorKind = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "%[2]ss.monitoring.coreos.com"},
"spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": "%[1]s", "plural": "%[2]ss"}, "versions": [{"name": "v1", "served": true, "storage": true,
"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`

func TestManifestsAgreeAndAreAccepted(t *testing.T) {
	const helm, accept = "helm template lbctl deploy/helm/lbctl --kube-version 1.34.0 -n lbctl-system --skip-tests ", "kubectl apply --dry-run=server --validate=strict -f -"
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
restricted: true, announceSelector: role=edge, firewalld: true, heartbeatSecret: k, podLabels: {a: "1"}, podAnnotations: {b: "x: y"}, extraEnv: [{name: A, value: "1"}],
extraVolumes: [{name: x, emptyDir: {}}], extraVolumeMounts: [{name: x, mountPath: /x}], updateStrategy: {type: OnDelete},
config: {vips: [{address: 192.0.2.10, services: [web]}], bgp: {asn: 4200000000, peers: [{address: 192.0.2.254, asn: 64513}]}}, podMonitor: {enabled: true}, alerts: {enabled: true, labels: {a: b}, rules: {LbctlAgentIsDown: {for: 17m}}}}`, helm+"-f -")
	equal(t, "kinds", len(objects(t, everything)), len(want)+3)
	contains(t, everything, "17m")
	contains(t, everything, "--announce-selector=role=edge")
	mustOutside(l, everything, accept)
	contains(t, mustOutside(l, everything, "bin/lbctl check -"), "local ASN 4200000000")
	for values, mistake := range map[string]string{"extraArg: []": "extraArg", "config: {pools: [{name: a, adresses: 192.0.2.9}]}": "adresses"} {
		out, _ := outside(l, values, helm+"-f -")
		contains(t, out, mistake)
	}

	for _, page := range []string{"install", "production"} {
		_, values, _ := strings.Cut(mustOutside(l, "", "cat docs/"+page+".md"), "# values.yaml\n")
		values, _, _ = strings.Cut(values, "```")
		contains(t, mustOutside(l, values, helm+"-f - --set dashboard.enabled=true --show-only templates/configmap.yaml | bin/lbctl check -"), "pool lan")
	}
}

// checkMonitoring compares the alerts, the dashboard and the docs with an agent's metrics.
func checkMonitoring(t *testing.T, l *lab.Lab, exported string) {
	t.Helper()
	mustOutside(l, exported+"\n", "promtool check metrics")
	text, err := os.ReadFile(filepath.Join(lab.Root(), "deploy/helm/lbctl/dashboard.json"))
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
