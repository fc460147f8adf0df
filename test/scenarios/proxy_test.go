//go:build lab

package scenarios

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/test/lab"
	"github.com/lbctl/lbctl/test/lab/wire"
)

func proxied(addr string) string { return entry(addr) + ", method: PROXY" }

// echoes waits until what reaches a pod has the text.
func echoes(l *lab.Lab, target, want string) {
	l.T.Helper()
	l.Eventually(fmt.Sprintf("a pod gets %q", want), func() error {
		got, err := l.Client.Fetch(target+"/echo", 2*time.Second)
		if err == nil && !strings.Contains(got, want) {
			err = fmt.Errorf("it gets %q", got)
		}
		return err
	})
}

func TestPROXY(t *testing.T) {
	const loads, guarded = "lbctl_haproxy_loads_total", "192.0.2.11"
	l := forwarding(t, lab.Options{Nodes: 2})
	l.Serve(vip)
	service := l.Service("web", l.Pods, lab.HTTP, dnsPort)
	equal(t, "starts of HAProxy with no need of it", l.Metric(loads), 0)

	entries := []string{proxied(vip), proxied(vip6) + ", proxyProtocol: v2", entry(sameGroup)}
	l.Configure(full(entries...))
	echoes(l, web, "PROXY TCP4 "+client+" "+vip)
	echoes(l, web6, "QUIT\n\x21\x21\x00\x24"+string(net.ParseIP(client6)))
	l.Client.Answers("udp/"+vip+":53", lab.Greetings(wire.UDPPort, l.Pods...)...)
	l.Client.Reaches(sameGroup+":80", l.Pods...)
	l.AwaitEligible(vip6)
	for _, pod := range l.Pods {
		pod.Node.Sh("! ipvsadm -Ln -t %s", web)
		for _, target := range []string{web, web6} {
			pod.Reaches(target, l.Pods...)
			pod.Node.Reaches(target, l.Pods...)
		}
	}

	// Pods come and go with no reload, and those that go keep their connections.
	open, before, traffic := l.Connect(web, 10), l.Metric(loads), l.Steady(web)
	extra := l.Nodes[0].AddPod()
	service.SetEndpoints(extra)
	l.Client.Reaches(web, extra)
	open.Use()
	service.SetEndpoints(l.Pods...)
	l.Client.Reaches(web, l.Pods...)
	equal(t, "reloads for endpoints", l.Metric(loads), before)

	// A listener comes, and no connection is lost.
	l.Configure(full(append(entries, proxied(guarded)+", sourceRanges: 192.0.2.201")...))
	friend := l.AddHost("friend", 201)
	l.Eventually("a client in range is served", func() error {
		_, err := friend.Tally(guarded+":80", 3)
		return err
	})
	l.Client.Fails(guarded+":80", "timeout")
	open.Use()
	traffic.StopClean()

	before = l.Holder(vip).Metric(loads)
	service.Patch(`{"spec": {"sessionAffinity": "ClientIP"}}`)
	l.Holder(vip).AwaitMetric(loads, before+1)
	for _, pod := range l.Pods { // A client leaves a pod that goes, and stays when another comes.
		service.SetEndpoints(pod)
		l.Client.Reaches(web, pod)
		service.SetEndpoints(l.Pods...)
		l.Holder(vip).Await("test $(ipvsadm -Ln -t %s:80 | grep -c 'Masq *1') = 2", sameGroup)
		l.Client.Reaches(web, pod)
	}
	service.Patch(`{"spec": {"sessionAffinity": "None"}}`)

	// HAProxy is killed, hangs, and then cannot start.
	first := l.Holder(vip)
	for i, signal := range []string{"KILL", "STOP"} {
		l.Client.Reaches(web, l.Pods...)
		first.Agent().Sh("pkill -" + signal + " haproxy")
		first.AwaitMetric("lbctl_haproxy_crashes_total", float64(i+1))
	}
	l.Client.Reaches(web, l.Pods...)
	first = l.Holder(vip)
	first.Agent().Sh("mount -n --bind /bin/false /usr/sbin/haproxy; pkill -KILL haproxy")
	second := l.Holder(vip, first)
	l.Client.Reaches(web, l.Pods...)

	first.Unplug()
	second.AwaitLog("NodeDead")
	l.Client.Reaches(web, podsOff(l, first)...)
	service.SetEndpoints()
	l.Client.Fails(web, "refused")
	service.SetEndpoints(l.Pods...)
	l.Configure(full(entry(vip)))
	second.Await("ipvsadm -Ln -t %s && ! nsenter --target %d --pid --mount pgrep haproxy", web, second.Agent().PID)
	l.Client.Reaches(web, podsOff(l, first)...)
}

// visit returns the status, the certificate's name, the cookie and the body, in one text.
func visit(l *lab.Lab, url, host, cookie string) string {
	request, _ := http.NewRequest(http.MethodGet, url, nil)
	request.Host = host
	request.Header.Set("Cookie", cookie)
	request.Close = true
	browser := http.Client{Timeout: 10 * time.Second, Transport: l.Transport()}
	response, err := browser.Do(request)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	text := fmt.Sprintf("%d %s\ncookie %s\n", response.StatusCode, body, response.Header.Get("Set-Cookie"))
	if response.TLS != nil {
		text += fmt.Sprint("certificate ", response.TLS.PeerCertificates[0].DNSNames)
	}
	return text
}

func visits(l *lab.Lab, url, host string, wants ...string) {
	l.T.Helper()
	l.Eventually(fmt.Sprintf("%s of %q has %q", url, host, wants), func() error {
		got := visit(l, url, host, "")
		for _, want := range wants {
			if !strings.Contains(got, want) {
				return fmt.Errorf("it has %q", got)
			}
		}
		return nil
	})
}

func installCertificate(t *testing.T, name string, nodes ...*lab.Node) {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
	equal(t, "error", err, nil)
	for _, n := range nodes {
		n.Sh("mkdir -p /run/tls")
		n.WriteFile("/run/tls/tls.crt", string(chain))
		n.WriteFile("/run/tls/tls.key", string(key))
		n.Sh("cat /run/tls/* >/run/tls.pem")
	}
}

// awaitServers waits until a node's HAProxy has so many of a Service's pods behind vip:80. A reload can hold that up.
func awaitServers(l *lab.Lab, n *lab.Node, service string, count int) {
	l.T.Helper()
	l.Eventually(fmt.Sprintf("%s has %d pods of %s", n, count, service), func() error {
		var report status.Report
		text, _ := n.Try("lbctl status -o json") // Any problem makes it fail.
		if err := json.Unmarshal([]byte(text), &report); err != nil {
			return err
		}
		backends := report.VIPs[0].Ports[0].Backends
		if len(slices.DeleteFunc(backends, func(b status.Backend) bool { return b.Service != service || !b.Present })) != count || report.VIPs[0].SeenFrom != n.Name {
			return fmt.Errorf("got %s", text)
		}
		return nil
	})
}

func TestHTTP(t *testing.T) {
	const site = "http://" + vip
	l := forwarding(t, lab.Options{Nodes: 2})
	a, b := l.Pods[0], l.Pods[1]
	l.Service("a", l.Pods[:1], lab.HTTP)
	l.Service("b", l.Pods[1:], lab.HTTP, otherPort)
	both := l.Service("web", l.Pods[:1], lab.HTTP)
	installCertificate(t, "first.example", l.Nodes...)
	l.Configure(lab.Data{"192.0.2.11": "web:HTTP", "lbctl.yaml": `
vips:
  - address: 192.0.2.10
    certificates: /run/tls
    routes:
      - {path: /web, service: a}
      - {path: /web/deep, service: "b:80", stripPrefix: true}
      - {host: "*.example", service: "b:tcp81"}
      - {host: shop.example, path: /api, service: a}
      - {path: /sticky, service: web, cookie: true}
      - {path: /lost, service: lost}
      - {path: "/x\n  bind :81", service: a}`})
	l.StartAgents()
	visits(l, site+"/web/echo", "", "200 "+a.Name, "GET /web/echo", "x-forwarded-for: "+client, "x-forwarded-proto: http\r")
	visits(l, site+"/web/deep/echo", "", "200 "+b.Name, "GET /echo")
	visits(l, site+"/webapp", "", "404")
	visits(l, site+"/lost", "", "503")
	visits(l, site+"/api", "SHOP.example:80", "200 "+a.Name)
	visits(l, site+"/web", "shop.example", "200 "+b.Name+":9090")
	visits(l, "http://192.0.2.11/echo", "", "x-forwarded-for: "+client)
	l.Nodes[0].AwaitLog("BadConfig", "line 12", "is not a path")

	socket, err := l.Dial("tcp", web)
	equal(t, "error", err, nil)
	defer func() { _ = socket.Close() }()
	_, _ = io.WriteString(socket, "GET /web HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n\r\n")
	frames := bufio.NewReader(socket)
	_ = socket.SetDeadline(time.Now().Add(2 * time.Minute))
	response, err := http.ReadResponse(frames, nil) //nolint:bodyclose // An upgrade has none.
	equal(t, "error", err, nil)
	equal(t, "status", response.StatusCode, http.StatusSwitchingProtocols)

	// A new certificate is picked up, a broken one is not, and the WebSocket outlasts the reload.
	visits(l, "https://"+vip+"/web/echo", "", "first.example", "x-forwarded-proto: https")
	installCertificate(t, "second.example", l.Nodes...)
	visits(l, "https://"+vip+"/web", "", "200", "second.example")
	holder := l.Holder(vip)
	holder.WriteFile("/run/tls/tls.key", "broken")
	holder.AwaitLog("ApplyFailed", "certificate /run/tls")
	visits(l, "https://"+vip+"/web", "", "200", "second.example")
	_, _ = io.WriteString(socket, "frame\n")
	frame, _ := frames.ReadString('\n')
	equal(t, "the echo", frame, "frame\n")

	// The cookie of a pod that was added later holds, also on another node.
	both.SetEndpoints(a, b)
	var cookie string
	l.Eventually("the second pod answers", func() error {
		got := visit(l, site+"/sticky", "", "")
		if _, cookie, _ = strings.Cut(got, "\ncookie "); !strings.Contains(got, b.Name) {
			return fmt.Errorf("got %q", got)
		}
		return nil
	})
	cookie, _, _ = strings.Cut(cookie, ";")
	awaitServers(l, l.Others(holder)[0], "default/web", 2)
	for range 2 {
		for range 4 {
			contains(t, visit(l, site+"/sticky", "", cookie), b.Name)
		}
		holder.Sh("lbctl drain")
		visits(l, site+"/web", "", "200")
	}
}
