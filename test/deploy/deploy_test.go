//go:build lab

// Package deploy tries what users install: the image, the chart and the binaries of a release. Run it with "make test-deploy".
package deploy

import (
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

const vip, web = "192.0.2.10", "192.0.2.10:80"

var built = filepath.Join(lab.Root(), "bin/deploy")

func TestMain(m *testing.M) {
	lab.AllowForEmulation()
	lab.Main(m.Run)
}

// sh runs a script beside the API server, in the project's folder. $version is that of the release.
func sh(l *lab.Lab, script string) string {
	l.T.Helper()
	cmd := l.Command("bash", "-euo", "pipefail", "-c", `version=$(jq -r .version dist/metadata.json); `+script)
	cmd.Dir = lab.Root()
	out, err := cmd.CombinedOutput()
	if err != nil {
		l.T.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Fatalf("%q is missing from:\n%s", want, text)
		}
	}
}

func TestBinariesKnowTheirVersion(t *testing.T) {
	l := lab.New(t, lab.Options{Nodes: 1, NoIPVS: true})
	const arm64 = "bin/tools/qemu-user/usr/bin/qemu-aarch64 bin/deploy/arm64/lbctl "
	contains(t, sh(l, arm64+"version"), sh(l, "echo -n $version"), "linux/arm64")
	contains(t, sh(l, arm64+"check deploy/configmap.yaml"), vip)
	contains(t, sh(l, "bin/deploy/archive/kubectl-lb version"), sh(l, "echo -n $version"))
	contains(t, sh(l, "bin/deploy/installed/lbctl version"), sh(l, "echo -n $(git describe --tags --exact-match 2>/dev/null || git rev-parse --short=12 HEAD)"))
}

func TestTheArchiveNamesTheReleasedImage(t *testing.T) {
	l := lab.New(t, lab.Options{Nodes: 1, NoIPVS: true})
	images := sh(l, `cd bin/deploy/archive/deploy; { cat *.yaml; helm template helm/lbctl; } | grep -E '^[ -]*image: ' | sed 's/.*image: //; s/"//g' | sort -u`)
	if want := sh(l, "echo $REGISTRY/lbctl:$version"); images != want {
		t.Errorf("it names\n%swant only %s", images, want)
	}
}

func TestPublish(t *testing.T) {
	l := lab.New(t, lab.Options{Nodes: 1, NoIPVS: true})
	contains(t, sh(l, `mount -t tmpfs none /var/lib
		echo "{version: 0.1, log: {level: error}, storage: {inmemory: {}}, http: {addr: '127.0.0.1:5000'}}" >$HOME/registry.yaml
		bin/tools/registry/usr/bin/docker-registry serve $HOME/registry.yaml >/dev/null 2>&1 &
		trap "kill $!; umount -l /var/lib" EXIT
		curl -s --retry 30 --retry-connrefused 127.0.0.1:5000/v2/
		STORAGE_DRIVER=vfs PLAIN_HTTP=true deploy/publish.sh 127.0.0.1:5000/team $version
		curl -s -H 'Accept: application/vnd.oci.image.index.v1+json' 127.0.0.1:5000/v2/team/lbctl/manifests/$version | jq -c '[.manifests[].platform.architecture]'
		helm show chart --plain-http oci://127.0.0.1:5000/team/charts/lbctl --version $version`), `["amd64","arm64"]`, "name: lbctl")
}

func TestBinariesRunOutsideTheCheckout(t *testing.T) {
	for _, origin := range []string{"archive", "installed"} {
		t.Run(origin, func(t *testing.T) {
			l := lab.New(t, lab.Options{Nodes: 1})
			node := l.Nodes[0]
			// It starts by the command in the systemd unit, with the checkout out of sight.
			agent := node.Start(`for dir in /usr/local/bin /var/lib; do mount -t tmpfs none $dir; done
				cp '%[1]s/%[2]s/lbctl' /usr/local/bin; cp '%[1]s/archive/deploy/lbctl.service' /run; mount -t tmpfs none '%[3]s'
				cd /; systemd-analyze verify --man=no --generators=no --recursive-errors=no /run/lbctl.service
				mkdir -p /etc/lbctl; echo 'vips: {address: %[4]s, ports: {port: 80, backends: "%[5]s:8080"}}' >/etc/lbctl/lbctl.yaml
				exec $(sed -n 's/^ExecStart=//p' /run/lbctl.service)`, built, origin, lab.Root(), vip, l.Pods[0].IPv4)
			t.Cleanup(func() {
				if t.Failed() {
					t.Log(agent.Output())
				}
			})
			l.Client.Reaches(web, l.Pods...)
		})
	}
}

// This comes last, since it uninstalls lbctl from the lab.
func TestUnderAKubelet(t *testing.T) {
	l := lab.New(t, lab.Options{Nodes: 1})
	node := l.Nodes[0]
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{vip: "web", "192.0.2.11": "web:HTTP", "192.0.2.12": "web:DSR"})
	sh(l, "kubectl apply -f dist/lbctl.yaml")
	kubelet := node.StartKubelet(filepath.Join(built, "released.tar"), sh(l, "echo -n $PWD/dist/lbctl-$version-image-"+runtime.GOARCH+".tar"))
	serves := func(targets ...string) {
		t.Helper()
		for _, target := range targets {
			l.Client.Reaches(target, l.Pods...)
		}
	}
	isClean := func() {
		t.Helper()
		node.Prints("{ ipvsadm -Sn; ipset list -name; iptables-save; ip6tables-save; nft list tables; ip rule; ip -6 rule; ip route show table all; ip address; } | grep -iE 'lbctl|192.0.2.1[0-9]|^108' || true", "")
		if left := kubelet.Sh("find /var/lib/lbctl /run/lbctl -mindepth 1"); left != "" {
			t.Fatalf("left behind:\n%s", left)
		}
	}

	pod := l.AwaitAgentPod(kubelet, "")
	serves(web, "192.0.2.11:80", "192.0.2.12:80")
	contains(t, l.Kubectl("-n", "lbctl-system", "exec", pod, "--", "sh", "-c", "ipvsadm -Ln; iptables-legacy --version; lbctl status; lbctl doctor; true"),
		"TCP  "+web+" rr", l.Pods[0].IPv4+":8080", "(legacy)", "default/web", "modules          ok")
	contains(t, sh(l, "bin/lbctl status"), node.Name)

	// The Pod's token does not outlive its account.
	sh(l, "kubectl -n lbctl-system delete serviceaccount lbctl; kubectl apply -f dist/lbctl.yaml; kubectl -n lbctl-system delete pod "+pod)
	node.Sh("ipvsadm -Ln -t %s", web)
	l.AwaitAgentPod(kubelet, pod)
	serves(web)
	sh(l, "kubectl delete -f dist/lbctl.yaml")
	isClean()

	const helm, chart = "helm -n lbctl-system ", " lbctl dist/lbctl-$version.tgz --wait --timeout 10m "
	shop := l.LoadBalancer("shop", "spec: {ipFamilyPolicy: SingleStack}", l.Pods, lab.HTTP)
	sh(l, helm+`install lbctl bin/deploy/released --create-namespace --wait --timeout 10m -f - <<END
image: {repository: localhost/lbctl, tag: released}
config:
  pools: [{name: lan, addresses: 192.0.2.100-192.0.2.110}]
  vips: [{address: 192.0.2.10, services: web}, {address: 192.0.2.11, services: web, method: HTTP}, {address: 192.0.2.12, services: web, method: DSR}]
END`)
	all := []string{web, "192.0.2.11:80", "192.0.2.12:80", "192.0.2.100:80"}
	serves(all...)
	pod = l.AwaitAgentPod(kubelet, "")

	router := l.AddTopOfRack("")
	sh(l, "kubectl -n lbctl-system create secret generic key --from-literal key=0123456789abcdef; "+helm+"upgrade"+chart+`--reuse-values -f - <<END
image: {tag: ""}
restricted: true
privateStatus: true
heartbeatSecret: key
configCheck: {hooks: [post-upgrade, test]}
config: {bgp: {asn: 64512, peers: [{address: 192.0.2.250, asn: 64513}]}}
END`)
	pod = l.AwaitAgentPod(kubelet, pod)
	serves(all...)
	l.Client.Answers("192.0.2.12:80/client", "192.0.2.200")
	router.Shows("bgp neighbors 192.0.2.1", "BGP state = Established")
	contains(t, l.Kubectl("-n", "lbctl-system", "exec", pod, "--", "sh", "-c", "grep -E 'Seccomp:|CapEff' /proc/1/status; touch /x 2>&1; ls /run/dbus 2>&1; lbctl status"),
		"Seccomp:\t2", "CapEff:\t00000000008474e0", "Read-only", "No such file")
	sh(l, helm+"test lbctl --timeout 10m")
	contains(t, sh(l, "! "+helm+"upgrade"+chart+"--reuse-values --set config.method=NTA; kubectl -n lbctl-system logs lbctl-check"), "BadConfig", "NTA")
	serves(all...)

	sh(l, helm+"uninstall lbctl --wait --timeout 10m")
	isClean()
	if left := shop.Await(""); len(left) > 0 {
		t.Errorf("the Service still has %v", left)
	}
}
