//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

func TestSwitchFromKeepalivedVIP(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"multicast", "unicast"} {
		t.Run(mode, func(t *testing.T) {
			l := forwarding(t, lab.Options{Nodes: map[string]int{"multicast": 3, "unicast": 2}[mode]})
			l.SwitchFromKeepalivedVIP(vip, mode == "unicast")
			holder := l.Holder(vip)
			holder.Await("grep -E '^INSTANCE vips MASTER [0-9]+$' /run/notified")
			for _, n := range l.Nodes {
				answer, err := n.Fetch("127.0.0.1:8080/health", 10*time.Second)
				equal(t, "/health", fmt.Sprint(answer, err), "OK<nil>")
				n.Prints("ipvsadm -Sn | grep ^-A; iptables-save | grep KUBE-KEEP || true; grep -o 'virtual_router_id.*' /run/lbctl/keepalived/keepalived.conf",
					"-A -t "+web+" -s wlc -p 1800\nvirtual_router_id 50\n")
				equal(t, "remarks on the account", strings.Count(n.Agent().Output(), "may not list EndpointSlices"), 1)
				equal(t, n.Name+" was refused something", n.Logged("forbidden"), false)
			}

			// Back again: an old pod that starts beside lbctl gets the VIP.
			back := l.Others(holder)[0]
			back.StopAgent()
			back.Start("exec keepalived --dont-fork --log-console --vrrp --use-file /run/old.conf")
			equal(t, "holder", l.Holder(vip, holder), back)
		})
	}
}

func TestKeepalivedVIPProxyMode(t *testing.T) {
	l := forwarding(t, lab.Options{Nodes: 1})
	node := l.Nodes[0]
	service := l.ForKeepalivedVIP(lab.Data{vip: "default/web:PROXY", "192.0.2.11": "default/web"})
	node.Sh("ip address add %s/32 dev eth0", vip) // as --release-vips=false leaves it
	node.StartAsKeepalivedVIP("--proxy-protocol-mode=true")
	echoes(l, web, "\nPROXY TCP4 "+client)
	echoes(l, "192.0.2.11:80", l.Pods[0].Name+"\nGET")
	equal(t, "IPVS services", node.Sh("ipvsadm -Sn"), "")
	next := node.AddPod()
	service.SetOldEndpoints(next)
	l.Client.Reaches(web, next)
}

func TestServiceLoadBalancer(t *testing.T) {
	l := native(t, lab.Options{Nodes: 1})
	node := l.Nodes[0]
	a, b, site := l.Pods[0], node.AddPod(), "http://"+node.IPv4
	l.UseAccount("services", "endpoints")
	for name, pod := range map[string]*lab.Pod{"web": a, "webapp": b, "secure": b} {
		l.Service(name, nil, lab.HTTP, otherPort).SetOldEndpoints(pod)
	}
	l.Service("db", nil, lab.Port{Protocol: "TCP", Number: 3306, Target: wire.OtherPort}).SetOldEndpoints(a, b)
	l.Kubectl("annotate", "service", "secure", "serviceloadbalancer/lb.sslTerm=true", "serviceloadbalancer/lb.aclMatch=-i /safe", "serviceloadbalancer/lb.cookie-sticky-session=true")
	installCertificate(t, "lb.example", node)
	node.WriteFile("/run/404.html", "<p>not 'here'</p>")

	// It needs no privilege but that of low ports.
	const command = "setpriv --bounding-set -all,+net_bind_service lbctl service-loadbalancer --kubeconfig /run/old-account --namespace default "
	dry := node.Sh(command + "--dry --target-service web --forward-services --balance-algorithm leastconn 2>/dev/null | tee /run/dry.cfg; haproxy -c -q -f /run/dry.cfg")
	contains(t, dry, "balance leastconn")
	contains(t, dry, "ipv4@10.96.")
	equal(t, "webapp is in it", strings.Contains(dry, "webapp"), false)

	node.Listen(1936)
	p := node.Start("exec " + command + "--tcp-services db:3306 --ssl-cert /run/tls.pem --error-page file:///run/404.html --default-return-code 410 --syslog")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(p.Output())
		}
	})
	visits(l, site+"/web/echo", "", "200 "+a.Name, "GET /echo", "x-forwarded-for: "+client)
	visits(l, site+"/webapp", "", "200 "+b.Name)
	visits(l, site+"/web:81", "", "200 "+a.Name+":9090")
	visits(l, site+"/safe", "", "410 <p>not 'here'</p>")
	visits(l, "https://"+node.IPv4+"/SAFE/echo", "", "GET /SAFE/echo", "SERVERID=", "lb.example")
	visits(l, site+":8081/healthz", "", "200")
	visits(l, site+":8081/readyz", "", "503")
	node.StopListening()
	visits(l, site+":8081/readyz", "", "200")
	visits(l, site+":1936/", "", "Statistics Report")
	l.Client.Answers(node.IPv4+":3306", lab.Greetings(wire.OtherPort, a, b)...)

	l.Kubectl("annotate", "service", "webapp", "serviceloadbalancer/lb.host=app.example")
	visits(l, site+"/echo", "app.example", "200 "+b.Name)
	l.Kubectl("delete", "service", "web")
	visits(l, site+"/web", "", "410")
	contains(t, p.Output(), `"GET /webapp HTTP/1.1"`)
	equal(t, "exit status", p.Stop(syscall.SIGTERM), 0)
}
