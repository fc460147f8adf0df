package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/agent"
)

func execute(stdin string, args ...string) string {
	var out strings.Builder
	root := rootCommand()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(&out)
	if err := root.Execute(); err != nil {
		out.WriteString("failed: " + err.Error())
	}
	return out.String()
}

func TestCheck(t *testing.T) {
	if got, want := execute("", "check", "../../deploy/configmap.yaml"), "192.0.2.10: Service default/web, method NAT, scheduler rr\nok: 1 VIP\n"; got != want {
		t.Errorf("got %q", got)
	}
	want := "standard input: line 2: unknown field \"adrress\"; did you mean \"address\"?\nfailed: standard input has 1 error"
	if got := execute("vips:\n- adrress: 192.0.2.1\n", "check", "-"); got != want {
		t.Errorf("got %q", got)
	}
}

func TestImport(t *testing.T) {
	const theirs = "kind: ConfigMap\ndata: {range-global: 192.0.2.30-192.0.2.40}"
	if got := execute(theirs, "check", "-"); !strings.Contains(got, `convert it with "lbctl import"`) {
		t.Errorf("check says %q", got)
	}
	manifest := execute(theirs, "import", "-", "--delegate", "--configmap", "lbctl-system/lbctl")
	if got := execute(manifest, "check", "-"); !strings.HasPrefix(got, "pool global: [192.0.2.30-192.0.2.40], but none that ends in 0 or 255, method Delegate") {
		t.Errorf("check says %q of\n%s", got, manifest)
	}
}

func TestCommandsExplainThemselves(t *testing.T) {
	for command, want := range map[string]string{
		"version":                          "lbctl ",
		"check /nonexistent":               "no such file",
		"drain --run-dir " + t.TempDir():   "no agent answers",
		"run --help":                       "--vrrp-groups",
		"rebalance --instance Not/Allowed": "lower-case letters",
	} {
		if got := execute("", strings.Fields(command)...); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}

func TestRunFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"--config f":                          "",
		"--config f --vrid 252":               "",
		"":                                    "nothing to serve",
		"--configmap a/b/c":                   "namespace/name",
		"--config f --vrid 253":               "use 1 to 252",
		"--config f --vrrp-groups 0":          "use 1 to 32",
		"--config f --vrrp-interval 15ms":     "multiple of 10ms",
		"--config f --node-selector =":        "role=lb",
		"--config f --connmark 0x1":           "two bits",
		"--configmap a/b --vrid 98":           "overlap --local-vrids",
		"--config f --local-vrids 9-8":        "write a range",
		"--config f --iptables-backend other": "auto, legacy or nft",
	} {
		var o agent.Options
		cmd := runCommand(&o)
		if err := cmd.ParseFlags(strings.Fields(flags)); err != nil {
			t.Fatal(err)
		}
		if err := o.Resolve(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", flags, err, want)
		}
	}
}

func TestOldFlags(t *testing.T) {
	args := withCommand(strings.Fields("--v=2 -v 3 --logtostderr --services-configmap=a/b --vrid=150 --use-unicast=true --iface=eth1 --release-vips=false --http-port=81 --vrrp-version 2 --namespace=x"))
	var o agent.Options
	cmd := keepalivedVIPCommand(&o)
	if err := errors.Join(cmd.ParseFlags(args[1:]), cmd.PreRunE(cmd, nil), o.Resolve()); err != nil || args[0] != cmd.Use {
		t.Fatal(args, err)
	}
	if got := fmt.Sprint(o.Election.FirstVRID, o.Election.Groups, o.Election.Unicast, []string{o.ConfigMap, o.Interface, o.HTTPAddress, o.Namespace}); got != "150 1 true [a/b eth1 :81 x]" {
		t.Errorf("got %s", got)
	}
	if got := fmt.Sprint(withCommand([]string{"--tcp-services=a:1"}), withCommand([]string{"--namespace=a"}), withCommand(nil)); got != "[service-loadbalancer --tcp-services=a:1] [--namespace=a] []" {
		t.Errorf("got %s", got)
	}
	if help := execute("", "--help"); strings.Contains(help, "keepalived-vip") || strings.Contains(help, "service-loadbalancer") {
		t.Errorf("the main help has an old name:\n%s", help)
	}
}
