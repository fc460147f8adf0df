package host

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Signatures has the kernel sign and check a TunnelEnd's packets, with IPsec's authentication header.
type Signatures struct {
	TunnelEnd
	// Mark is that of the packets to sign.
	Mark uint32
}

// Association is the key for packets to one address. Sender and receiver have the same.
type Association struct {
	To  netip.Addr
	Key []byte
	// Sends means that this node signs with it. Otherwise it only checks.
	Sends bool
}

// id tells this installation's states and policies from those of other programs.
func (s Signatures) id() int { return int(crc32.ChecksumIEEE([]byte(s.Name)) >> 1) }

// state derives a key and an index for the address. Agents of all versions must agree on those.
func (s Signatures) state(a Association) *netlink.XfrmState {
	derive := func(purpose string) []byte {
		mac := hmac.New(sha256.New, a.Key)
		mac.Write(append([]byte(purpose), a.To.AsSlice()...))
		return mac.Sum(nil)
	}
	return &netlink.XfrmState{
		Src: make(net.IP, a.To.BitLen()/8), Dst: a.To.AsSlice(), Proto: netlink.XFRM_PROTO_AH, Mode: netlink.XFRM_MODE_TRANSPORT, Reqid: s.id(), OSeqMayWrap: true,
		Spi:  int(binary.BigEndian.Uint32(derive("tunnel index"))>>1 | 1<<30),
		Auth: &netlink.XfrmStateAlgo{Name: "hmac(sha256)", Key: derive("tunnel key"), TruncateLen: 96},
	}
}

func (s Signatures) policy(state *netlink.XfrmState) *netlink.XfrmPolicy {
	return &netlink.XfrmPolicy{
		Dir: netlink.XFRM_DIR_OUT, Src: &net.IPNet{IP: state.Src, Mask: net.IPMask(state.Src)}, Dst: netlink.NewIPNet(state.Dst),
		Proto: map[bool]netlink.Proto{true: unix.IPPROTO_IPIP, false: unix.IPPROTO_IPV6}[s.IPv4], Mark: &netlink.XfrmMark{Value: s.Mark, Mask: ^uint32(0)},
		Tmpls: []netlink.XfrmPolicyTmpl{{Src: state.Src, Dst: state.Dst, Proto: state.Proto, Mode: state.Mode, Spi: state.Spi, Reqid: state.Reqid}},
	}
}

// Ensure leaves the kernel with these associations alone. It adds before it removes, so a change of keys loses no packet.
func (s Signatures) Ensure(want []Association) error {
	family := map[bool]int{true: netlink.FAMILY_V4, false: netlink.FAMILY_V6}[s.IPv4]
	states, err := netlink.XfrmStateList(family)
	policies, failure := netlink.XfrmPolicyList(family)
	if err = errors.Join(err, failure); err != nil && len(want) == 0 { // A kernel with no IPsec has none.
		return nil
	}
	states = slices.DeleteFunc(states, func(have netlink.XfrmState) bool { return have.Reqid != s.id() })
	policies = slices.DeleteFunc(policies, func(have netlink.XfrmPolicy) bool { return len(have.Tmpls) != 1 || have.Tmpls[0].Reqid != s.id() })
	for _, a := range want {
		state := s.state(a)
		if _, had := take(&states, func(have netlink.XfrmState) bool { return have.Spi == state.Spi }); !had && err == nil {
			err = netlink.XfrmStateAdd(state)
		}
		if !a.Sends || err != nil {
			continue
		}
		have, had := take(&policies, func(have netlink.XfrmPolicy) bool {
			return have.Dst.IP.Equal(state.Dst) && have.Mark != nil && have.Mark.Value == s.Mark
		})
		if !had || have.Tmpls[0].Spi != state.Spi {
			err = netlink.XfrmPolicyUpdate(s.policy(state))
		}
	}
	if err != nil {
		return fmt.Errorf("set up IPsec to sign the tunnel: %w (lbctl needs the modules xfrm_user, ah4 and ah6)", err)
	}
	for _, stale := range policies {
		err = errors.Join(err, netlink.XfrmPolicyDel(&stale))
	}
	for _, stale := range states {
		err = errors.Join(err, netlink.XfrmStateDel(&stale))
	}
	return err
}

// take removes the first match from a list, and returns it.
func take[T any](list *[]T, matches func(T) bool) (match T, found bool) {
	i := slices.IndexFunc(*list, matches)
	if i >= 0 {
		match = (*list)[i]
		*list = slices.Delete(*list, i, i+1)
	}
	return match, i >= 0
}
