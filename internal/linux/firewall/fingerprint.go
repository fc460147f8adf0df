package firewall

import (
	"encoding/binary"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// fingerprint returns a value that changes when the host's rules do, for a few
// system calls. It is empty if that cannot be told.
func (b Backend) fingerprint(family Family) string {
	if b == Legacy {
		return legacySummary(family)
	}
	if generation, ok := nftGeneration(); ok {
		return fmt.Sprint(generation)
	}
	return ""
}

// nftGeneration returns the counter of nftables transactions, which starts at 1.
func nftGeneration() (generation uint32, ok bool) {
	err := askNetfilter(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0, unix.AF_UNSPEC, func(kind uint16, value []byte) {
		if kind == unix.NFTA_GEN_ID {
			generation, ok = binary.BigEndian.Uint32(value), true
		}
	})
	return generation, ok && err == nil
}

// legacySummary returns the sizes and chain offsets of our tables. It
// misses a rule swapped for one of the same size, which recheckAfter covers.
func legacySummary(family Family) string {
	const getInfo = 64 // IPT_SO_GET_INFO and IP6T_SO_GET_INFO
	domain, level := unix.AF_INET, unix.SOL_IP
	if family == IPv6 {
		domain, level = unix.AF_INET6, unix.SOL_IPV6
	}
	fd, err := unix.Socket(domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return ""
	}
	defer func() { _ = unix.Close(fd) }()
	var summary string
	for _, table := range []string{"raw", "mangle", "nat", "filter"} {
		if !slices.Contains(legacyTables(family), table) { // asking would load it
			continue
		}
		var info [84]byte // struct ipt_getinfo, which starts with the table's name
		copy(info[:], table)
		size := uint32(len(info))
		if _, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(level), getInfo,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0); errno != 0 {
			return ""
		}
		summary += string(info[:])
	}
	return summary
}
