package policy

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// Agents of every version must agree on all that this file computes, or an
// upgrade would give a VIP two holders. Golden values pin it.

// Settings are an installation's election settings.
type Settings struct {
	// Identity tells this installation from others on the LAN.
	Identity string
	// FirstVRID is the VRID of the first of the Groups.
	FirstVRID, Groups uint8
	Interval          time.Duration
	Unicast           bool
}

// String has the settings that nodes must share to elect together. The
// interval is not one: VRRPv3 backups adopt the master's.
func (s Settings) String() string {
	return fmt.Sprintf("id=%x vrid=%d groups=%d unicast=%t", digest("identity", s.Identity)[:4], s.FirstVRID, s.Groups, s.Unicast)
}

// VRID returns the group that a VIP belongs to.
func (s Settings) VRID(vip netip.Addr) uint8 {
	return s.FirstVRID + uint8(binary.BigEndian.Uint64(digest("group", vip.String()))%uint64(s.Groups))
}

func (s Settings) groupOf(vip model.Candidate) uint8 {
	if vip.VRID != 0 {
		return vip.VRID
	}
	return s.VRID(vip.Address)
}

// Anchor returns the constant address in a group's adverts. It sits on the
// loopback link, where it means nothing to anyone else.
func (s Settings) Anchor(vrid uint8, ipv4 bool) netip.Addr {
	sum := digest("anchor", s.Identity)
	if ipv4 { // The second byte stays clear of 127.0/16 and 127.255/16.
		return netip.AddrFrom4([4]byte{127, 1 + sum[0]%254, sum[1], sum[2] + vrid})
	}
	bytes := [16]byte{0xfe, 0x80, 15: vrid}
	copy(bytes[8:15], sum)
	return netip.AddrFrom16(bytes)
}

const lowestPriority = 128

// Priority returns a node's priority in a group, from 128 to 254. A backup
// waits (256 - priority)/256 of an interval longer, so low ones cost time, and
// are kept for Penalty.
func Priority(node string, vrid uint8) uint8 {
	return lowestPriority + uint8(binary.BigEndian.Uint64(digest("priority", fmt.Sprintf("%s/%d", node, vrid)))%(255-lowestPriority))
}

// Penalty puts any priority below all that have none.
const Penalty = lowestPriority - 1

func digest(purpose, text string) []byte {
	sum := sha256.Sum256([]byte("lbctl/" + purpose + "/" + text))
	return sum[:]
}
