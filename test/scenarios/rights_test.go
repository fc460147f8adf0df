//go:build lab

package scenarios

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

const daemonSetPath = "apis/apps/v1/namespaces/lbctl-system/daemonsets/lbctl"

// install applies the manifest, which undoes what a scenario has done to it.
func install(l *lab.Lab) {
	l.T.Helper()
	l.Kubectl("apply", "-f", filepath.Join(lab.Root(), "deploy/lbctl.yaml"))
}

// editRule changes the rule for a resource in the agents' Role or ClusterRole.
func editRule(l *lab.Lab, kind, resource, verbs string) {
	l.T.Helper()
	rules := strings.Fields(l.Kubectl("-n", "lbctl-system", "get", kind, "lbctl", "-o", "jsonpath={.rules[*].resources[0]}"))
	l.Kubectl("-n", "lbctl-system", "patch", kind, "lbctl", "--type", "json", "-p",
		fmt.Sprintf(`[{"op": "replace", "path": "/rules/%d/verbs", "value": %s}]`, slices.Index(rules, resource), verbs))
}

// awaitAnswer waits until the API server gives the agents' account that status for a path.
func awaitAnswer(n *lab.Node, path, status string) {
	n.Prints(`token=$(sed -n 's/.*"token": "\([^"]*\)".*/\1/p' /run/kubeconfig)
		curl -sk -m 2 -o /dev/null -w '%{http_code}' -H "Authorization: Bearer $token" 'https://192.0.2.254:6443/`+path+`' || true`, status)
}

func TestARightThatIsGrantedLate(t *testing.T) {
	l := native(t, lab.Options{Nodes: 1})
	node := l.Nodes[0]
	t.Cleanup(func() { install(l) })
	editRule(l, "clusterrole", "endpointslices", `["get"]`)
	awaitAnswer(node, "apis/discovery.k8s.io/v1/endpointslices", "403")
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(allToWeb(vip))
	node.StartAgent()
	node.AwaitLog("AccessDenied")

	out := says(l, onNode(node, "lbctl status"), 2, `^AccessDenied endpointslices.*deploy/lbctl.yaml`, `^NotReady node1`)
	equal(t, "it claims to have no VIPs", strings.Contains(out, "no VIPs"), false)
	says(l, onNode(node, "lbctl explain "+vip), 2, `no agent is ready`, `^AccessDenied endpointslices`)

	install(l)
	node.AwaitReady()
	says(l, onNode(node, "lbctl status"), 0, `^192.0.2.10 +node1 `)
}

func TestOnlyAnUninstallCleansTheNode(t *testing.T) {
	l := native(t, lab.Options{Nodes: 1})
	node := l.Nodes[0]
	t.Cleanup(func() { install(l) })
	l.StopAPIServer() // It may still count the watch of a node that an earlier scenario has unplugged.
	l.StartAPIServer()
	l.Configure(lab.Data{vip: ""})
	start := func() {
		awaitAnswer(node, daemonSetPath, "200")
		node.StartAgent()
		node.AwaitReady()
		l.Holder(vip)
	}
	awaitWatch := func() {
		says(l, kubectl(l, "get", "--raw", "/metrics"), 0,
			`^apiserver_longrunning_requests\{.*resource="daemonsets",scope="resource".*verb="WATCH".* 1$`)
	}
	revoke := func() {
		l.Kubectl("-n", "lbctl-system", "delete", "rolebinding/lbctl", "clusterrolebinding/lbctl")
		awaitAnswer(node, daemonSetPath, "403")
	}
	deleteDaemonSet := func() { l.Kubectl("-n", "lbctl-system", "delete", "daemonset", "lbctl") }
	stop := func(what string, wantClean bool) {
		node.StopAgent()
		equal(t, "clean after "+what, node.Sh("ls -A %s 2>/dev/null || true", lab.StateDir) == "", wantClean)
		install(l)
	}

	start()
	awaitWatch()
	revoke()
	stop("losing the rights", false)
	node.AwaitLog("cannot tell whether the DaemonSet has gone", "lbctl cleanup")

	start()
	awaitWatch()
	revoke()
	deleteDaemonSet()
	stop("an uninstall in the manifest's order", true)

	start()
	deleteDaemonSet()
	install(l)
	stop("the DaemonSet was replaced", false)

	start()
	awaitWatch()
	l.Kubectl("-n", "lbctl-system", "delete", "daemonset", "lbctl", "--cascade=orphan", "--wait=false")
	l.Kubectl("-n", "lbctl-system", "patch", "daemonset", "lbctl", "-p", `{"metadata": {"finalizers": null}}`) // as the garbage collector would
	stop("an orphaning delete", false)

	start()
	l.Kubectl("-n", "lbctl-system", "patch", "daemonset", "lbctl", "-p", `{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/os": "other"}}}}}`)
	stop("leaving the node selector", true)

	editRule(l, "role", "daemonsets", `["get"]`)
	awaitAnswer(node, "apis/apps/v1/namespaces/lbctl-system/daemonsets?watch=true&fieldSelector=metadata.name=lbctl", "403")
	start()
	node.AwaitLog("may not watch its DaemonSet")
	says(l, onNode(node, "lbctl status"), 0, `^192.0.2.10 +node1 `)
	deleteDaemonSet()
	stop("an uninstall under the first release's Role", true)
}

func TestNodesThatAreLeftOutWriteNoSharedEvents(t *testing.T) {
	l := native(t, lab.Options{})
	selected := l.Nodes[2]
	l.Kubectl("label", "node", selected.Name, "lb=yes")
	l.Configure(lab.Data{vip: "web:NTA"})
	for _, n := range l.Nodes {
		n.StartAgent("--node-selector", "lb=yes")
	}
	writers := func(reason string) func() (string, int) {
		return func() (string, int) {
			hosts := strings.Fields(l.Kubectl("-n", "lbctl-system", "get", "events", "--field-selector", "reason="+reason, "-o", "jsonpath={.items[*].source.host}"))
			return strings.Join(slices.Sorted(slices.Values(hosts)), ","), 0
		}
	}
	// An agent writes its Events in the order of their subjects, so these come after any of the config.
	says(l, writers("NotSelected"), 0, `^node1,node2$`)
	says(l, writers("BadConfig"), 0, `^node3$`)
}
