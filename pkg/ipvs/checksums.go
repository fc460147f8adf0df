package ipvs

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// Checksums returns one for each of the kernel's services, by its entry in Keys. It changes
// with the scheduler, the persistence, and any destination's address, method or weight.
// It costs a small part of what reading each service would. While another network namespace
// has services too, the kernel's list may leave some out.
func Checksums() (map[Key]uint32, error) {
	file, err := os.Open("/proc/net/ip_vs")
	if err != nil {
		return nil, fmt.Errorf("read the IPVS table: %w", err)
	}
	defer func() { _ = file.Close() }()
	return checksums(file)
}

func checksums(table io.Reader) (map[Key]uint32, error) {
	sums := map[Key]uint32{}
	var (
		key Key
		sum uint32
	)
	lines := bufio.NewScanner(table)
	for lines.Scan() {
		line := lines.Bytes()
		if bytes.HasPrefix(line, []byte("  ->")) {
			for range 2 { // It ends in two counts of connections.
				line = bytes.TrimRight(bytes.TrimRight(line, " "), "0123456789")
			}
		} else {
			sums[key] = sum
			key, sum = parseKey(string(line)), 0
		}
		sum = crc32.Update(sum, crc32.IEEETable, line)
	}
	sums[key] = sum
	delete(sums, Key{})
	return sums, lines.Err()
}

// parseKey reads the start of a line like "TCP  C000020A:0050 rr". A heading gives the zero Key.
func parseKey(line string) Key {
	kind, rest, _ := strings.Cut(line, " ")
	name, _, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	colon := strings.LastIndexByte(name, ':')
	number, err := strconv.ParseUint(name[colon+1:], 16, 32)
	if err != nil || colon < 0 {
		return Key{Mark: uint32(number)}
	}
	raw, _ := hex.DecodeString(strings.ReplaceAll(strings.Trim(name[:colon], "[]"), ":", ""))
	addr, _ := netip.AddrFromSlice(raw)
	return Key{Protocol: Protocol(kind), Address: netip.AddrPortFrom(addr, uint16(number))}
}
