//go:build lab

package scenarios

import (
	"errors"
	"fmt"
	"os/exec"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

// withRole runs lbctl from outside the cluster, as an account that has only that Role.
func withRole(l *lab.Lab, role, args string) func() (string, int) {
	const script = `k="kubectl -n lbctl-system"; export mine=$HOME/%[1]s
		if [ ! -e $mine ]; then
			$k create serviceaccount %[1]s; $k create rolebinding %[1]s --role %[1]s --serviceaccount lbctl-system:%[1]s
			cp $KUBECONFIG $mine; $k --kubeconfig $mine config set-credentials lab --token $($k create token %[1]s)
		fi >/dev/null
		bin/lbctl %[2]s --kubeconfig $mine`
	return func() (string, int) {
		out, err := outside(l, "", fmt.Sprintf(script, role, args))
		if exit, failed := errors.AsType[*exec.ExitError](err); failed {
			return out, exit.ExitCode()
		}
		return out, 0
	}
}

func TestAClosedStatusAndTheRoles(t *testing.T) {
	l := native(t, lab.Options{Nodes: 2})
	asPods(l)
	l.Serve(vip, "--private-status")
	holder := l.Holder(vip)
	for path, want := range map[string]string{"status": "401", "metrics": "200", "readyz": "200", "healthz": "200"} {
		equal(t, path, mustOutside(l, "", "curl -s -o /dev/null -w '%{http_code}' "+holder.IPv4+":9412/"+path), want)
	}
	says(l, withRole(l, "nobody", "status"), 1, `forbidden`)
	says(l, withRole(l, "lbctl-viewer", "status"), 0, `^192.0.2.10 +`+holder.Name)
	says(l, withRole(l, "lbctl-viewer", "wait"), 0, `runs on 2 nodes`)
	says(l, withRole(l, "lbctl-viewer", "drain --dry-run "+holder.Name), 0, `^would move`)
	for _, command := range []string{"drain " + holder.Name, "move " + vip + " " + l.Others(holder)[0].Name} {
		says(l, withRole(l, "lbctl-viewer", command), 1, `forbidden`)
	}
	equal(t, "the holder", l.Holder(vip), holder)
	says(l, withRole(l, "lbctl-operator", "drain "+holder.Name), 0, ``)
	l.Holder(vip, holder)
}

func TestWaitFailsWithTheReason(t *testing.T) {
	l := native(t, lab.Options{Nodes: 2})
	asPods(l)
	l.Serve(vip)
	once := func(args string, want int, text string) {
		t.Helper()
		out, code := inCluster(l, args)()
		contains(t, out, text)
		equal(t, "exit status", code, want)
	}
	l.Configure(lab.Data{vip: "web:NTA"})
	once("wait", 2, "NTA")

	l.Nodes[1].CutFromAPI(true)
	l.Configure(lab.Data{vip: "web"})
	l.Nodes[1].CutFromAPI(false)
	version := l.Kubectl("-n", "lbctl-system", "get", "configmap", "lbctl", "-o", "jsonpath={.metadata.resourceVersion}")
	once("wait", 0, "version "+version+" of the config runs on 2 nodes")
	equal(t, "lbctl_config_version", fmt.Sprint(l.Nodes[1].Metric("lbctl_config_version")), version)

	l.Nodes[1].StopAgent()
	once("wait --timeout 1s", 2, "AgentUnreachable")
}

func TestTheKeyIsSetAndChangedByARollingUpdate(t *testing.T) {
	l := native(t, lab.Options{})
	l.Serve(vip)
	start := func(n *lab.Node, key string) {
		n.WriteFile("/run/key", key)
		n.StartAgent("--heartbeat-key-file /run/key")
		n.AwaitReady()
	}
	const first, second = "the first of the keys", "the second of the keys"
	for _, key := range []string{first, second} {
		for _, n := range l.Nodes {
			n.StopAgent()
			equal(t, "a heartbeat was refused", n.Logged("BadHeartbeat"), false)
			start(n, key)
			// A move needs the heartbeats of all three.
			n.Await("lbctl move %s", vip)
			equal(t, "the holder", l.Served(vip), n)
			for _, peer := range l.Nodes {
				peer.Await("curl -s localhost:9412/metrics | grep -x 'lbctl_silent_peers 0'")
			}
		}
		for _, n := range l.Nodes {
			n.Await("! grep until %s/keys.json", lab.StateDir)
		}
	}
	stale := l.AddNode()
	start(stale, first)
	l.Nodes[0].AwaitLog("BadHeartbeat", stale.Name)
}
