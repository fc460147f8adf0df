package status

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/model/problem"
)

// report is in the JSON of the first release. Every later one must read it.
func report(t *testing.T, node, holders string) (r Report) {
	t.Helper()
	text := fmt.Sprintf(`{"nodes": [{"name": %q, "ready": true}], "problems": [{"code": "NodeDead", "subject": "c", "node": %[1]q}], "vips": [{"address": "192.0.2.1", "seenFrom": %[1]q, "holders": [%s],
"services": [{"name": "default/web", "clusterIP": "10.96.0.5"}], "ports": [{"port": 80, "protocol": "TCP", "service": "default/web", "present": true, "open": true,
"backends": [{"address": "10.0.0.1:8080", "inUse": true, "present": true, "reason": "ready"}, {"address": "10.0.0.2:8080", "reason": "it is not ready"}]}]}]}`, node, holders)
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestMergeBelievesEachNodeAboutItself(t *testing.T) {
	for holders, want := range map[[2]string]string{
		{`"b"`, `"b"`}: "[b] b NodeDead", {`"b"`, ``}: "[] a NoHolder", {`"a"`, `"b"`}: "[a b] b TwoHolders", {`"c"`, `"c"`}: "[c] a NodeDead",
	} {
		r := Merge([]Report{report(t, "a", holders[0]), report(t, "b", holders[1])})
		if got := fmt.Sprintf("%v %s %s", r.VIPs[0].Holders, r.VIPs[0].SeenFrom, r.Problems[0].Code); got != want || r.Problems[len(r.Problems)-1].Node != "a,b" {
			t.Errorf("%v: got %s and %v", holders, got, r.Problems)
		}
	}
}

func TestMergeSaysWhatASuccessorWouldLose(t *testing.T) {
	for backup, want := range map[bool]string{true: "should b take over, it guesses", false: ""} {
		holder := VIP{SeenFrom: "a", Holders: []string{"a"}, Ports: []Port{{Port: 80}}}
		other := VIP{SeenFrom: "b", Backup: backup, Ports: []Port{{Port: 80, Fragile: "it guesses"}}}
		if got := Merge([]Report{{VIPs: []VIP{holder}}, {VIPs: []VIP{other}}}).VIPs[0].Ports[0].Fragile; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestConcerns(t *testing.T) {
	for text, want := range map[string]bool{"2001:db8::": true, "[2001:db8::]:80/TCP": true, `line 2, VIP 2001:db8::: bad`: true, "2001:db8::1": false} {
		if Concerns(problem.Problem{Message: text}, netip.MustParseAddr("2001:db8::")) != want {
			t.Errorf("%q", text)
		}
	}
}
