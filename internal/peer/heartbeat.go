// Package peer carries the UDP heartbeat by which agents tell each other
// what they hold and how far they are demoted.
package peer

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/lbctl/lbctl/internal/model"
)

// A packet is a header, the Heartbeat as JSON, and if signed an HMAC-SHA256 of
// both. The header is "LBHB", the version, 1 if signed, and a sequence number.
const (
	magic = "LBHB"
	// messageMagic takes its place in a packet that has a message for another part of the agent.
	messageMagic = "LBMS"
	version      = 1
	headerSize   = len(magic) + 2 + 8
)

func encode(body []byte, sequence uint64, key []byte) []byte {
	return encodeAs(magic, body, sequence, key)
}

func encodeAs(magic string, body []byte, sequence uint64, key []byte) []byte {
	packet := append([]byte(magic), version, byte(min(len(key), 1)))
	packet = append(binary.BigEndian.AppendUint64(packet, sequence), body...)
	if len(key) > 0 {
		packet = append(packet, sign(packet, key)...)
	}
	return packet
}

// decode checks a packet and returns its JSON body.
func decode(packet, key []byte) (body []byte, sequence uint64, err error) {
	if len(packet) < headerSize || string(packet[:len(magic)]) != magic && !isMessage(packet) {
		return nil, 0, errors.New("it sends something other than heartbeats; check --heartbeat-port on both nodes")
	}
	if v := packet[len(magic)]; v != version {
		return nil, 0, fmt.Errorf("its heartbeats are of version %d; upgrade this node", v)
	}
	end, signed := len(packet), packet[len(magic)+1]&1 != 0
	if signed {
		end = max(headerSize, end-sha256.Size)
	}
	if len(key) > 0 && (!signed || !hmac.Equal(packet[end:], sign(packet[:end], key))) {
		return nil, 0, errors.New("its heartbeats are not signed with our key; give both nodes the same --heartbeat-key-file")
	}
	return packet[headerSize:end], binary.BigEndian.Uint64(packet[len(magic)+2:]), nil
}

func parse(body []byte) (h model.Heartbeat, err error) {
	if err := json.Unmarshal(body, &h); err != nil {
		return h, errors.New("its heartbeats are malformed; check what else uses --heartbeat-port")
	}
	return h, nil
}

func sign(data, key []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(data)
	return mac.Sum(nil)
}
