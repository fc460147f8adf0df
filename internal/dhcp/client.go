// Package dhcp takes, renews and releases the leases of VIPs. A VIP has no link of
// its own, and moves between nodes. So each message is broadcast, asks for a broadcast
// answer, and needs nothing but the Lease and the address.
package dhcp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"golang.org/x/sync/semaphore"

	"github.com/lbctl/lbctl/internal/model"
)

const (
	// A message is sent this often, and each wait is twice the last. A server may ping an address for 3 s before it offers it.
	tries, firstWait = 3, time.Second
	maxExchanges     = 16
)

// Client speaks for any number of VIPs. Its methods are safe for concurrent use.
type Client struct {
	linkOf func(model.Candidate) (string, error)
	logger *slog.Logger
	slots  *semaphore.Weighted
}

// NewClient returns a Client that uses the link which linkOf names for a VIP.
func NewClient(linkOf func(model.Candidate) (string, error), logger *slog.Logger) *Client {
	return &Client{linkOf, logger, semaphore.NewWeighted(maxExchanges)}
}

// Acquire takes a lease of any address.
func (c *Client) Acquire(ctx context.Context, link string, lease model.Lease) (addr netip.Addr, err error) {
	err = c.exchange(ctx, model.Entry{Address: netip.IPv4Unspecified(), Interface: link, Lease: lease}, func(e exchange) error {
		offer, err := e.send(ctx, dhcpv4.MessageTypeDiscover)
		if err != nil {
			return err
		}
		ack, err := e.request(ctx, offer.YourIPAddr, serverOf(offer))
		if err == nil {
			addr, _ = netip.AddrFromSlice(ack.YourIPAddr.To4())
		}
		return err
	})
	return addr, err
}

// Renew extends a VIP's lease, and returns how long it is until the next renewal.
func (c *Client) Renew(ctx context.Context, vip model.Entry) (next time.Duration, err error) {
	err = c.exchange(ctx, vip, func(e exchange) error {
		addr := net.IP(vip.Address.AsSlice())
		ack, err := e.request(ctx, addr)
		if err != nil { // A server that has forgotten the client is silent or says no. It may still grant the address anew.
			if offer, noOffer := e.send(ctx, dhcpv4.MessageTypeDiscover, requesting(addr)); noOffer == nil {
				ack, err = e.request(ctx, addr, serverOf(offer))
			}
		}
		if err == nil {
			next = ack.IPAddressRenewalTime(ack.IPAddressLeaseTime(0) / 2)
		}
		return err
	})
	return next, err
}

// Release ends a VIP's lease, and logs how that went.
func (c *Client) Release(ctx context.Context, vip model.Entry) {
	err := c.exchange(ctx, vip, func(e exchange) error {
		ack, err := e.request(ctx, vip.Address.AsSlice()) // A release must name the server.
		if err != nil {
			return err
		}
		release, err := dhcpv4.NewReleaseFromACK(ack, e.identify)
		if err == nil {
			_, err = e.conn.WriteTo(release.ToBytes(), nclient4.DefaultServers)
		}
		return err
	})
	if err != nil {
		c.logger.Warn("lease not released, so it will run out", "vip", vip.Address, "mac", vip.Lease.MAC, "error", err)
	} else {
		c.logger.Info("lease released", "vip", vip.Address, "mac", vip.Lease.MAC)
	}
}

// exchange is one VIP's turn to talk.
type exchange struct {
	client *nclient4.Client
	conn   net.PacketConn
	link   string
	lease  model.Lease
}

func (c *Client) exchange(ctx context.Context, vip model.Entry, talk func(exchange) error) error {
	mac, err := net.ParseMAC(vip.Lease.MAC)
	if err != nil {
		return err
	}
	e := exchange{lease: vip.Lease}
	if e.link, err = c.linkOf(model.Candidate{Address: vip.Address, Interface: vip.Interface}); err != nil {
		return err
	}
	if err := c.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.slots.Release(1)
	if e.conn, err = listen(e.link); err != nil {
		return fmt.Errorf("listen on %s: %w", e.link, err)
	}
	if e.client, err = nclient4.NewWithConn(e.conn, mac, nclient4.WithRetry(tries), nclient4.WithTimeout(firstWait)); err != nil {
		return errors.Join(err, e.conn.Close())
	}
	defer func() { _ = e.client.Close() }()
	return talk(e)
}

// request asks for an address. With no server named, that is how a client goes on after a reboot.
func (e exchange) request(ctx context.Context, addr net.IP, more ...dhcpv4.Modifier) (*dhcpv4.DHCPv4, error) {
	ack, err := e.send(ctx, dhcpv4.MessageTypeRequest, append(more, requesting(addr))...)
	if err == nil && (ack.MessageType() == dhcpv4.MessageTypeNak || !ack.YourIPAddr.Equal(addr)) {
		err = fmt.Errorf("the DHCP server %s refuses %s, and says %.80q; reserve the address there for this MAC address, or create the Service anew", ack.ServerIdentifier(), addr, ack.Message())
	}
	return ack, err
}

// send broadcasts a message, and returns the first answer.
func (e exchange) send(ctx context.Context, kind dhcpv4.MessageType, more ...dhcpv4.Modifier) (*dhcpv4.DHCPv4, error) {
	message, err := dhcpv4.New(append(more, e.identify, dhcpv4.WithMessageType(kind), dhcpv4.WithHwAddr(e.client.InterfaceAddr()), dhcpv4.WithBroadcast(true),
		dhcpv4.WithOption(dhcpv4.OptHostName(e.lease.HostName)), dhcpv4.WithRequestedOptions(dhcpv4.OptionSubnetMask))...)
	if err != nil {
		return nil, err
	}
	answers := nclient4.IsMessageType(dhcpv4.MessageTypeAck, dhcpv4.MessageTypeNak)
	if kind == dhcpv4.MessageTypeDiscover {
		answers = nclient4.IsMessageType(dhcpv4.MessageTypeOffer)
	}
	answer, err := e.client.SendAndRead(ctx, nclient4.DefaultServers, message, answers)
	if errors.Is(err, nclient4.ErrNoResponse) {
		err = fmt.Errorf("no DHCP server answers on %s; check that one runs there and has a free address, and that the switch's DHCP snooping admits other MAC addresses", e.link)
	}
	return answer, err
}

func (e exchange) identify(m *dhcpv4.DHCPv4) {
	if e.lease.ClientID != "" {
		m.UpdateOption(dhcpv4.OptClientIdentifier([]byte(e.lease.ClientID)))
	}
}

func requesting(addr net.IP) dhcpv4.Modifier {
	return dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(addr))
}

// serverOf takes up an offer.
func serverOf(offer *dhcpv4.DHCPv4) dhcpv4.Modifier {
	return func(m *dhcpv4.DHCPv4) {
		m.TransactionID = offer.TransactionID
		dhcpv4.WithOptionCopied(offer, dhcpv4.OptionServerIdentifier)(m)
	}
}
