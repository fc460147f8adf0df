package rawnl

import (
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// These only read, so they need no privilege.
func TestAsk(t *testing.T) {
	conn := &Conn{Protocol: unix.NETLINK_ROUTE}
	link := func(r *Request, name string) *Request {
		return r.Message(unix.RTM_GETLINK, 0, make([]byte, unix.SizeofIfInfomsg)).Attribute(unix.IFLA_IFNAME, []byte(name+"\x00"))
	}
	ask := func(r *Request) (names []string, err error) {
		err = conn.Ask(r, func(body []byte) {
			for kind, value := range Attributes(body[unix.SizeofIfInfomsg:]) {
				if kind == unix.IFLA_IFNAME {
					names = append(names, unix.ByteSliceToString(value))
				}
			}
		})
		return names, err
	}

	if names, err := ask(link(link(&Request{}, "no-such-link"), "lo")); !errors.Is(err, unix.ENODEV) {
		t.Errorf("a refusal among several messages gave %v, %v", names, err)
	}
	if names, err := ask(link(&Request{}, "no-such-link")); !errors.Is(err, unix.ENODEV) || conn.buffer == nil {
		t.Errorf("a lone refusal gave %v, %v, or closed the socket", names, err)
	}
	if names, err := ask(link(link(&Request{}, "lo"), "lo")); err != nil || !slices.Equal(names, []string{"lo", "lo"}) {
		t.Errorf("two messages, after one that was left unread, gave %v, %v", names, err)
	}
	for range 2 {
		names, err := ask(new(Request).Message(unix.RTM_GETLINK, unix.NLM_F_DUMP, make([]byte, unix.SizeofIfInfomsg)))
		if err != nil && !errors.Is(err, ErrInterrupted) || !slices.Contains(names, "lo") {
			t.Errorf("a listing gave %v, %v", names, err)
		}
	}
}

func TestAttributesStopAtOneThatIsCutShort(t *testing.T) {
	whole := new(Request).Message(0, 0, nil).Attribute(1|unix.NLA_F_NESTED, []byte("odd")).Attribute(2, []byte("longer")).data[unix.NLMSG_HDRLEN:]
	for length, want := range map[int][]string{len(whole): {"1odd", "2longer"}, len(whole) - 3: {"1odd"}, 3: nil} {
		var got []string
		for kind, value := range Attributes(whole[:length]) {
			got = append(got, string(rune('0'+kind))+string(value))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%d bytes gave %q, want %q", length, got, want)
		}
	}
}
