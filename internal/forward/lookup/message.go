package lookup

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
)

// A message is its kind and some records. Agents of all versions must agree on the encoding.
const (
	kindQuestions, kindAnswers, kindResets, kindEnded = 1, 2, 3, 4
	isOpen, hasTunnel                                 = 1, 2

	recordSize = 4 + 1 + 2*(16+2) + 1 + 4 + 16
	// perMessage keeps one within the least MTU of IPv6.
	perMessage = 18
)

// record is a question, or with what the sender knows an answer. In word of a reset, Age is the time since its lookup began.
type record struct {
	// id ties an answer to its question.
	id uint32
	firewall.Flow
	// Tracked is zero unless the connection ends on the sender.
	firewall.Tracked
	// tunnel means that the sender has the end of one.
	tunnel bool
}

func encode(kind byte, records []record) (messages [][]byte) {
	for batch := range slices.Chunk(records, perMessage) {
		message := []byte{kind}
		address := func(addr netip.Addr) { message = append(message, new(addr.As16())[:]...) }
		for _, r := range batch {
			message = append(binary.BigEndian.AppendUint32(message, r.id), r.Protocol)
			for _, end := range []netip.AddrPort{r.Client, r.Server} {
				address(end.Addr())
				message = binary.BigEndian.AppendUint16(message, end.Port())
			}
			message = binary.BigEndian.AppendUint32(append(message, map[bool]byte{true: isOpen}[r.Open]|map[bool]byte{true: hasTunnel}[r.tunnel]), uint32(r.Age/time.Millisecond))
			address(r.Backend)
		}
		messages = append(messages, message)
	}
	return messages
}

func decode(message []byte) (kind byte, records []record) {
	if len(message)%recordSize != 1 {
		return 0, nil
	}
	for data := range slices.Chunk(message[1:], recordSize) {
		address := func(at int) netip.Addr { return netip.AddrFrom16([16]byte(data[at:])).Unmap() }
		end := func(at int) netip.AddrPort {
			return netip.AddrPortFrom(address(at), binary.BigEndian.Uint16(data[at+16:]))
		}
		r := record{id: binary.BigEndian.Uint32(data), Flow: firewall.Flow{Protocol: data[4], Client: end(5), Server: end(23)}}
		if backend := address(46); !backend.IsUnspecified() {
			r.tunnel = data[41]&hasTunnel != 0
			r.Tracked = firewall.Tracked{Backend: backend, Open: data[41]&isOpen != 0, Age: time.Duration(binary.BigEndian.Uint32(data[42:])) * time.Millisecond}
		}
		records = append(records, r)
	}
	return message[0], records
}
