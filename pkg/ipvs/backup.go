package ipvs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

// The kernel has no call that adds a connection to IPVS. But its backup daemon adds those that it
// hears of, so one runs on loopback, where no other machine can reach it.

// From linux/ip_vs.h.
const (
	commandNewDaemon, commandDeleteDaemon, commandGetDaemon = 9, 10, 11

	attrDaemon                            = 3
	attrState, attrInterface, attrSyncID  = 1, 2, 3
	stateBackup                           = 2
	tcpEstablished, tcpOpening, tcpClosed = 1, 3, 6
	flagNoOutput, flagTemplate            = 0x80, 0x1000
	syncID, syncVersion, loopback, perMsg = 108, 1, "lo", 16
)

var syncGroup = netip.MustParseAddrPort("224.0.0.81:8848") // the kernel's default

// Connection is one that IPVS has not scheduled itself.
type Connection struct {
	// Service has no Mark.
	Service Key
	// Client has the port 0 for the template that makes a client stick. Timeout is how long that lasts.
	Client  netip.AddrPort
	Timeout time.Duration
	// To must be Direct, unless the connection is New. The connection ends if that destination is removed.
	To Destination
	// New means that its first packet is yet to come.
	New bool

	closed bool
}

// Closed returns a TCP connection that ends the one which IPVS has. It leads to this machine, and a SYN replaces it.
func Closed(service Key, client netip.AddrPort) Connection {
	here := map[bool]netip.Addr{true: netip.AddrFrom4([4]byte{127, 0, 0, 1}), false: netip.IPv6Loopback()}[client.Addr().Is4()]
	return Connection{Service: service, Client: client, To: Destination{Address: netip.AddrPortFrom(here, 0), Direct: true}, closed: true}
}

// Backup adds connections to IPVS. It is safe for concurrent use.
type Backup struct {
	table *Table
	// echo gets each message just when the daemon does.
	conn, echo *net.UDPConn
}

// OpenBackup starts the kernel's backup daemon, unless an earlier call has. It outlasts the process.
func OpenBackup(table *Table) (*Backup, error) {
	link, err := backupLink()
	if err == nil && link == "" {
		_, err = askDaemons(commandNewDaemon, 0)
	} else if err == nil && link != loopback {
		err = fmt.Errorf("one runs on %s already; stop it with \"ipvsadm --stop-daemon backup\"", link)
	}
	if err != nil {
		return nil, fmt.Errorf("start the backup daemon of IPVS: %w", err)
	}
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	lo, err := net.InterfaceByName(loopback)
	if err == nil {
		err = ipv4.NewPacketConn(conn).SetMulticastInterface(lo)
	}
	b := &Backup{table: table, conn: conn}
	if err == nil {
		b.echo, err = listenBeside(lo)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return b, nil
}

// listenBeside hears what the daemon does, and nothing from other machines.
func listenBeside(lo *net.Interface) (*net.UDPConn, error) {
	conn, err := net.ListenMulticastUDP("udp4", lo, net.UDPAddrFromAddrPort(syncGroup))
	if err != nil {
		return nil, err
	}
	raw, _ := conn.SyscallConn() // An open one has it.
	_ = raw.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), lo.Name) })
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// StopBackup stops the daemon that OpenBackup has started, if there is one.
func StopBackup() error {
	link, err := backupLink()
	if link == loopback {
		_, err = askDaemons(commandDeleteDaemon, 0)
	}
	return err
}

// backupLink names the link of the backup daemon, or returns "" if none runs.
func backupLink() (link string, err error) {
	replies, err := askDaemons(commandGetDaemon, unix.NLM_F_DUMP)
	for _, reply := range replies {
		daemon, _ := nl.ParseRouteAttrAsMap(reply[nl.SizeofGenlmsg+unix.NLA_HDRLEN:]) // nil if it is malformed
		if state := daemon[attrState].Value; len(state) == 4 && binary.NativeEndian.Uint32(state) == stateBackup {
			link = unix.ByteSliceToString(daemon[attrInterface].Value)
		}
	}
	return link, err
}

func askDaemons(command uint8, flags int) ([][]byte, error) {
	family, err := netlink.GenlFamilyGet("IPVS")
	if err != nil {
		return nil, ErrUnavailable
	}
	daemon := nl.NewRtAttr(attrDaemon, nil)
	daemon.AddRtAttr(attrState, nl.Uint32Attr(stateBackup))
	daemon.AddRtAttr(attrInterface, nl.ZeroTerminated(loopback))
	daemon.AddRtAttr(attrSyncID, nl.Uint32Attr(syncID))
	request := nl.NewNetlinkRequest(int(family.ID), flags|unix.NLM_F_ACK)
	request.AddRawData(append([]byte{command, 1, 0, 0}, daemon.Serialize()...))
	return request.Execute(unix.NETLINK_GENERIC, 0)
}

// Add adds the connections, and waits until IPVS has them. Each replaces any of the same client and service, but a template does not.
func (b *Backup) Add(connections []Connection) error {
	const patience = 2 * time.Second
	b.table.mu.Lock() // No destination may go meanwhile.
	defer b.table.mu.Unlock()
	connections = b.table.bind(connections)
	// The daemon acknowledges nothing. But once it has read an empty message, it is done with all before that.
	if err := errors.Join(b.send(slices.Collect(slices.Chunk(connections, perMsg))...), b.send(nil)); err != nil {
		return err
	}
	for deadline := time.Now().Add(patience); hasUnread(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("the backup daemon of IPVS does not read its messages")
		}
	}
	return nil
}

// send sends each batch until it has arrived, since a busy machine drops packets even on loopback.
func (b *Backup) send(batches ...[]Connection) error {
	const tries, pause = 5, 200 * time.Millisecond
	missing, buffer := map[string]bool{}, make([]byte, 1500)
	for _, batch := range batches {
		missing[string(syncMessage(batch))] = true
	}
	for range tries {
		for message := range missing {
			if _, err := b.conn.WriteToUDPAddrPort([]byte(message), syncGroup); err != nil {
				return err
			}
		}
		for err := b.echo.SetReadDeadline(time.Now().Add(pause)); err == nil && len(missing) > 0; {
			var n int
			n, err = b.echo.Read(buffer)
			delete(missing, string(buffer[:max(0, n)]))
		}
	}
	if len(missing) > 0 {
		return errors.New("the backup daemon of IPVS does not get its messages")
	}
	return nil
}

// hasUnread reports whether the daemon has yet to read some message.
func hasUnread() bool {
	socket := fmt.Sprintf(" %08X:%04X ", binary.NativeEndian.Uint32(syncGroup.Addr().AsSlice()), syncGroup.Port())
	sockets, _ := os.ReadFile("/proc/net/udp")
	_, rest, _ := strings.Cut(string(sockets), socket)
	line, _, _ := strings.Cut(rest, "\n")
	fields := strings.Fields(line) // the far end, the state, and the bytes to send and to read
	return len(fields) > 2 && !strings.HasSuffix(fields[2], ":00000000")
}

// Close leaves the daemon running.
func (b *Backup) Close() error { return errors.Join(b.conn.Close(), b.echo.Close()) }

// syncMessage has the format of net/netfilter/ipvs/ip_vs_sync.c.
func syncMessage(connections []Connection) []byte {
	big := binary.BigEndian
	message := []byte{1: syncID, 4: byte(len(connections)), 5: syncVersion, 7: 0}
	for _, c := range connections {
		entry := make([]byte, 24) // Its mark stays 0, for none.
		if c.Client.Addr().Is6() {
			entry[0] = 1
		}
		flags := c.To.encode().ConnectionFlags
		if c.To.Direct {
			flags |= flagNoOutput
		}
		switch entry[1] = c.Service.Protocol.Number(); {
		case c.Client.Port() == 0:
			flags |= flagTemplate
		case c.Service.Protocol != TCP:
		case c.New:
			entry[9] = tcpOpening
		case c.closed:
			entry[9] = tcpClosed
		default:
			entry[9] = tcpEstablished
		}
		big.PutUint32(entry[20:], uint32(c.Timeout/time.Second)) // 0 is the default of its state.
		big.PutUint32(entry[4:], flags)
		for i, end := range []netip.AddrPort{c.Client, c.Service.Address, c.To.Address} {
			big.PutUint16(entry[10+2*i:], end.Port())
			entry = append(entry, end.Addr().AsSlice()...)
		}
		big.PutUint16(entry[2:], uint16(len(entry)))
		message = append(message, entry...)
	}
	big.PutUint16(message[2:], uint16(len(message)))
	return message
}
