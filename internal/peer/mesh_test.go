package peer

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

var (
	key      = []byte("0123456789abcdef")
	one, two = netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.2")
)

// This packet is a promise to agents of other versions. Never update it.
const version1 = "LBHB\x01\x00\x00\x00\x00\x00\x00\x00\x00\x07" +
	`{"node":"a","settings":"s","links":[{"name":"eth0","subnets":["192.0.2.1/24"],"groups":{"50":"MASTER"},"sizes":{"50":2},"lacks":{"50":true},"moves":{"50":"b"}}],"unfitness":1610,"api":true,"knowsYou":true}`

func TestWireFormatIsStable(t *testing.T) {
	body, err := json.Marshal(model.Heartbeat{
		Node: "a", Settings: "s", Demotion: model.CutOff + model.Drained + model.Lacking + model.Stopping, API: true, KnowsYou: true,
		Links: []model.LinkReport{{Name: "eth0", Subnets: []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24")}, Groups: map[uint8]model.VRRPState{50: model.Master},
			Sizes: map[uint8]int{50: 2}, Lacks: map[uint8]bool{50: true}, Moves: map[uint8]string{50: "b"}}},
	})
	if got := string(encode(body, 7, nil)); got != version1 || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

// These fields came later. The first release ignores them.
func TestRevisionOnTheWire(t *testing.T) {
	for want, listed := range map[string][]uint8{``: nil, `,"listed":""`: {}, `,"listed":"MjQ="`: {50, 52}} {
		sent := model.Heartbeat{Revision: model.Revision{Sources: 1, Versions: []uint64{2, 3}}, Listed: listed}
		body, _ := json.Marshal(sent)
		got, err := parse(body)
		if string(body) != `{"node":"","settings":"","revision":{"sources":1,"versions":[2,3]}`+want+`}` || err != nil || !got.Equal(sent) {
			t.Errorf("%s was read as %+v, %v", body, got, err)
		}
	}
}

func offline(key []byte) *Mesh {
	m := &Mesh{keys: Keys{Current: key}}
	m.SetPeers(nil, []model.Peer{{Name: "a", Addresses: []netip.Addr{one}}})
	return m
}

func TestWhatIsAccepted(t *testing.T) {
	body := []byte(`{"node":"a","fieldOfALaterVersion":1}`)
	tampered := encode(body, 1, key)
	tampered[headerSize+9] = 'b'
	for name, c := range map[string]struct {
		key, packet []byte
		from        netip.Addr
		want        bool
	}{
		"version 1":              {nil, []byte(version1), one, true},
		"signed":                 {key, encode(body, 1, key), one, true},
		"signed, with no key":    {nil, encode(body, 1, key), one, true},
		"from a stranger":        {nil, encode(body, 1, nil), two, false},
		"unsigned":               {key, encode(body, 1, nil), one, false},
		"signed with another":    {key, encode(body, 1, []byte("other")), one, false},
		"tampered with":          {key, tampered, one, false},
		"cut short":              {key, tampered[:headerSize+1], one, false},
		"of a later version":     {nil, []byte(strings.Replace(version1, "\x01", "\x02", 1)), one, false},
		"something else":         {nil, []byte("hello"), one, false},
		"with a body of rubbish": {nil, encode([]byte("{"), 1, nil), one, false},
		"with no body":           {nil, encode(nil, 1, nil), one, false},
	} {
		m := offline(c.key)
		m.accept(c.packet, c.from)
		if p := m.Peers()[0]; p.Heard != c.want || (p.Fault != nil) != (!c.want && c.from == one) {
			t.Errorf("%s: got %+v", name, p)
		}
	}
}

func TestOnlyAPeerWithTheKeyIsListenedTo(t *testing.T) {
	for name, c := range map[string]struct {
		key  []byte
		from netip.Addr
		want string
	}{
		"signed":              {key, one, "a asks"},
		"from a stranger":     {key, two, ""},
		"unsigned":            {nil, one, ""},
		"signed with another": {[]byte("other"), one, ""},
	} {
		m, got := offline(key), ""
		m.OnMessage(func(from string, body []byte) { got = from + " " + string(body) })
		if m.accept(encodeAs(messageMagic, []byte("asks"), 0, c.key), c.from); got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestReplaysAndSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := offline(nil)
		m.accept([]byte(version1), one)
		time.Sleep(model.FreshFor)
		m.accept([]byte(version1), one)
		if p := m.Peers()[0]; p.Fresh || !p.Heard {
			t.Errorf("after a replay: %+v", p)
		}
		// A master that is no longer listed is kept until it falls silent.
		m.SetPeers(nil, nil)
		kept := len(m.Peers())
		time.Sleep(model.HeardFor)
		if left := len(m.Peers()); kept != 1 || left != 0 {
			t.Errorf("%d peers were kept and %d are left", kept, left)
		}
	})
}

func TestOverLoopback(t *testing.T) {
	news := make(chan bool, 1)
	listen := func(addr netip.Addr) *UDP {
		socket, err := ListenUDP(netip.AddrPortFrom(addr, 0))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = socket.Close() })
		return socket
	}
	in, out := listen(two), listen(one)
	out.port = in.port
	receiver, sender := NewMesh(in, key, func() { news <- true }), NewMesh(out, key, func() {})
	receiver.SetPeers(nil, []model.Peer{{Name: "a", Addresses: []netip.Addr{one}}})
	sender.SetPeers([]netip.Addr{one}, []model.Peer{{Name: "b", Addresses: []netip.Addr{two}}})

	sender.Send(model.Heartbeat{Node: "a"}, []string{"b"})
	<-news
	if got := receiver.Peers()[0].Last; got.Node != "a" || !got.KnowsYou {
		t.Errorf("got %+v", got)
	}
}
