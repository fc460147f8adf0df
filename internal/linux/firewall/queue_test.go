package firewall

import "testing"

func TestWhichHeldSegmentALaterOneRepeats(t *testing.T) {
	segment := func(sequence, flags byte, length int) Packet {
		data := make([]byte, 40+length)
		data[0], data[9], data[20+7], data[20+tcpFlags] = 0x45, 6, sequence, flags
		p, _ := parsePacket(1, data)
		return p
	}
	held := segment(1, 0, 10)
	if !segment(1, 0, 10).Repeats(held) || !segment(1, 0, 20).Repeats(held) || segment(1, 0, 0).Repeats(held) || segment(11, 0, 10).Repeats(held) {
		t.Error("only one with the same sequence number and no less data does")
	}
	if held.Last || !segment(1, rst, 0).Last {
		t.Error("only a reset is the last")
	}
}

func TestOnlyAFirstPacketCirclesWrappedOrNot(t *testing.T) {
	packet := func(protocol byte, body ...byte) []byte { return append([]byte{0: 0x45, 9: protocol, 19: 0}, body...) }
	segment := func(flags byte) []byte { return packet(6, []byte{3: 80, tcpFlags: flags, 19: 0}...) }
	for name, c := range map[string]struct {
		data []byte
		want bool
	}{
		"a SYN":              {segment(syn), true},
		"a wrapped SYN":      {packet(4, segment(syn)...), true},
		"a wrapped datagram": {packet(4, packet(17, 0, 0, 0, 80)...), true},
		"a wrapped ACK":      {packet(4, segment(0x10)...), false},
	} {
		p, _ := parsePacket(1, c.data)
		if p, ok := outgoing(p); ok != c.want || p.Circles != c.want || p.Stray || p.Server.Port() != 80 {
			t.Errorf("%s: got %+v, %t", name, p, ok)
		}
	}
}
