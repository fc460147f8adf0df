//go:build lab

package scenarios

import (
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

// A node that is cut from the API server has more VIPs than its peers once some are deleted.
// That must not make it look better, not even while the peers know that they lack a bad entry.
func TestStaleNodeRevivesNoVIP(t *testing.T) {
	const single, bad = "192.0.2.11", "192.0.2.15" // single is alone in its group
	l := native(t, lab.Options{})
	l.Service("web", l.Pods, lab.HTTP)
	l.Configure(lab.Data{vip: "web", sameGroup: "web", single: "web", bad: "web:NTA"})
	l.StartAgents()
	for _, addr := range []string{vip, sameGroup, single} {
		l.AwaitEligible(addr)
		l.Served(addr)
	}
	holder := l.Holder(vip)
	stale := l.Others(holder)[0]
	open, watch := l.Connect(web, 20), l.WatchHolders(vip)

	stale.CutFromAPI(true)
	l.Configure(lab.Data{vip: "web", bad: "web:NTA"})
	l.Unheld(sameGroup)
	revived := l.WatchHolders(sameGroup)
	stale.AwaitLog("demotion changed") // later than a node with fewer VIPs would have yielded to it
	equal(t, "holder beside the stale node", l.Served(vip), holder)

	l.Configure(allToWeb(vip))
	l.Unheld(single)
	open.Use()
	stayed(t, watch())
	equal(t, "holders of the deleted VIP", len(revived()[sameGroup]), 0)
}
