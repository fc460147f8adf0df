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
