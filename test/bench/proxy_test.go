//go:build lab

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

const byHand = `
defaults
    mode http
    timeout connect 5s
    timeout client 1m
    timeout server 1m
listen web
    bind 192.0.2.1:81
    option forwardfor
    server a %s:8080
    server b %s:8080
`

func TestHAProxy(t *testing.T) {
	group = "http"
	l := lab.New(t, lab.Options{Nodes: 1})
	node := l.Nodes[0]
	pods := append(morePods(l, 2), l.Pods[0])
	service := l.Service("web", pods[:2], lab.HTTP)
	configure := func(port int) {
		l.Configure(lab.Data{"lbctl.yaml": fmt.Sprintf("vips: [{address: %s, routes: {service: web}}, {address: 192.0.2.11, httpPort: %d, routes: {service: web}}]", vip, port)})
	}
	configure(1000)
	l.StartAgents()
	node.WriteFile("/run/by-hand.cfg", fmt.Sprintf(byHand, pods[0].IPv4, pods[1].IPv4))
	node.Start("exec haproxy -db -f /run/by-hand.cfg")
	l.Client.Reaches(web, pods[:2]...)
	l.Client.Reaches(node.IPv4+":81", pods[:2]...)

	for range *rounds {
		recordShare("HTTP: request rate, of a hand-written HAProxy config's", 95, race(l, load{url: "http://" + web}, load{url: "http://192.0.2.1:81"}))
	}

	_, failed := wrk(l, load{url: "http://" + web}, func() {
		for i := 1; i <= 100; i++ {
			service.SetEndpoints(pods[i%3], pods[(i+1)%3])
			l.Eventually("the new pod answers", func() error {
				if tally, err := l.Client.Tally(web, 4); err != nil || tally[pods[(i+1)%3].Name] == 0 {
					return fmt.Errorf("got %v (%v)", tally, fmt.Sprint(err))
				}
				return nil
			})
			if i%10 == 0 {
				configure(1000 + i)
				l.Client.Reaches(fmt.Sprint("192.0.2.11:", 1000+i), pods[i%3], pods[(i+1)%3])
			}
		}
	})
	record("HTTP, 100 endpoint and 10 listener changes: failed requests", "", 0, failed)
}

func TestSwitch(t *testing.T) {
	group = "migration"
	for _, unicast := range []bool{false, true} {
		t.Run(fmt.Sprint("unicast=", unicast), func(t *testing.T) {
			report := lab.New(t, lab.Options{}).SwitchFromKeepalivedVIP(vip, unicast)
			recordTime("switch from kube-keepalived-vip: longest gap", 5*time.Second, report.Gap)
		})
	}
}
