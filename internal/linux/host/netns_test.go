//go:build lab

package host

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/netnstest"
)

func TestMain(m *testing.M) { netnstest.Main(m) }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// withVIPs makes the link eth0 with that many VIPs. Its peer stays down, so no change of carrier follows.
func withVIPs(tb testing.TB, count int) []Address {
	tb.Helper()
	var script strings.Builder
	script.WriteString("link add eth0 type veth peer name peer0\nlink set eth0 up\naddress add 192.0.2.1/24 dev eth0\n")
	for i := range count {
		fmt.Fprintf(&script, "address add 198.18.%d.%d/32 dev eth0\n", i/256, i%256)
	}
	netnstest.IP(tb, script.String())
	tb.Cleanup(func() { netnstest.IP(tb, "link delete eth0") })
	vips, err := Addresses(anyAddress)
	if must(tb, err); len(vips) != count {
		tb.Fatalf("found %d VIPs of %d", len(vips), count)
	}
	return vips
}

func anyAddress(netip.Addr) bool { return true }

// The kernel queues a notification before it answers the request, so there is nothing to wait for.
func TestTheSubscriptionHearsOfLinksAndNotOfVIPs(t *testing.T) {
	vips := withVIPs(t, 100)
	socket, err := subscribe()
	must(t, err)
	defer socket.Close()
	// The kernel may tell of a new link's state at any later time, so only the types count.
	heard := func() map[uint16]bool {
		types := map[uint16]bool{}
		for buffer := make([]byte, os.Getpagesize()); ; {
			_, _, err := unix.Recvfrom(socket.GetFd(), buffer, unix.MSG_DONTWAIT)
			if errors.Is(err, unix.EAGAIN) {
				return types
			}
			must(t, err)
			types[uint16(buffer[4])|uint16(buffer[5])] = true // in either byte order, since all are below 256
		}
	}

	must(t, Renew(vips, time.Minute))
	must(t, vips[0].Remove())
	netnstest.IP(t, "address add 2001:db8::10/128 dev eth0 nodad\naddress delete 2001:db8::10/128 dev eth0\nroute add 10.244.1.0/24 via 192.0.2.2\nroute delete 10.244.1.0/24")
	types := heard()
	if delete(types, unix.RTM_NEWLINK); len(types) > 0 {
		t.Errorf("VIPs and pod routes caused messages of the types %v", types)
	}

	for _, change := range []struct {
		command string
		want    uint16
	}{
		{"address add 203.0.113.1/24 dev eth0", unix.RTM_NEWADDR},
		{"address delete 203.0.113.1/24 dev eth0", unix.RTM_DELADDR},
		{"address add 2001:db8::1/32 dev eth0 nodad", unix.RTM_NEWADDR},
		{"route add default via 192.0.2.254", unix.RTM_NEWROUTE},
		{"route delete default", unix.RTM_DELROUTE},
		{"route add ::/0 via 2001:db8::fe", unix.RTM_NEWROUTE},
		{"link set eth0 down", unix.RTM_NEWLINK},
		{"link add eth1 type veth peer name peer1\nlink delete eth1", unix.RTM_DELLINK},
	} {
		if netnstest.IP(t, change.command); !heard()[change.want] {
			t.Errorf("nothing was heard of %q", change.command)
		}
	}
}

func TestWatchLinksOutlivesAnOverflow(t *testing.T) {
	withVIPs(t, 0)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	listening, flooded, changes, ended := make(chan bool), make(chan bool), make(chan bool, 1), make(chan error, 1)
	go func() {
		first := true
		ended <- WatchLinks(ctx, func() {
			if first {
				first = false
				close(listening)
				<-flooded
			}
			select {
			case changes <- true:
			default:
			}
		})
	}()
	<-listening
	netnstest.IP(t, strings.Repeat("link set eth0 mtu 1400\nlink set eth0 mtu 1500\n", 2000))
	if queued, drops := subscription(t); drops == 0 {
		t.Errorf("the socket has not overflowed with %d bytes", queued)
	}
	close(flooded)
	await := func() {
		select {
		case <-changes:
		case err := <-ended:
			t.Fatalf("it has ended with %v", err)
		}
	}
	for queued := 1; queued > 0; queued, _ = subscription(t) {
		await()
	}
	netnstest.IP(t, "link set eth0 down")
	for queued := 1; queued > 0; queued, _ = subscription(t) {
		await()
	}
	stop()
	must(t, <-ended)
}

// subscription returns the counters of the namespace's one socket that is in a multicast group.
func subscription(t *testing.T) (queued, drops int) {
	t.Helper()
	table, err := os.ReadFile("/proc/net/netlink")
	must(t, err)
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); f[1] == "0" && f[3] != "00000000" {
			_, err := fmt.Sscan(f[4]+" "+f[8], &queued, &drops)
			must(t, err)
			return queued, drops
		}
	}
	t.Fatalf("no socket is subscribed:\n%s", table)
	return 0, 0
}

// BenchmarkLeases lists and renews 1,000 addresses, as a holder does every second.
func BenchmarkLeases(b *testing.B) {
	withVIPs(b, 1000)
	b.Run("rawnl", func(b *testing.B) {
		for b.Loop() {
			vips, err := Addresses(anyAddress)
			must(b, errors.Join(err, Renew(vips, time.Minute)))
		}
	})
	b.Run("library", func(b *testing.B) {
		handle, err := netlink.NewHandle(unix.NETLINK_ROUTE) // with a lasting socket, at its best
		must(b, err)
		defer handle.Close()
		link, err := handle.LinkByName("eth0")
		must(b, err)
		for b.Loop() {
			all, err := handle.AddrList(nil, netlink.FAMILY_ALL)
			must(b, err)
			for _, a := range all {
				if ones, bits := a.Mask.Size(); ones == bits {
					a.ValidLft, a.PreferedLft = 60, 60
					must(b, handle.AddrReplace(link, &a))
				}
			}
		}
	})
}
