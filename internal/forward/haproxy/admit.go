package haproxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/model"
)

// revertRefused gives the addresses whose own listeners HAProxy refuses their earlier ones, and reports whether there was any.
func (d *daemon) revertRefused(earlier map[netip.Addr][]model.Listener, results map[netip.Addr]*result) (reverted bool) {
	for addr, listeners := range earlier {
		if d.wanted[addr] == nil {
			continue
		}
		if _, err := d.validate(Global{Socket: "/unused"}, d.wanted[addr]); errors.Is(err, errRefused) {
			results[addr].Err, reverted = errors.Join(results[addr].Err, err), true
			if d.wanted[addr] = listeners; listeners == nil {
				delete(d.wanted, addr)
			}
		}
	}
	return reverted
}

func (d *daemon) differs() bool {
	return !maps.EqualFunc(d.wanted, d.running, func(wanted, running []model.Listener) bool { return reflect.DeepEqual(shape(wanted), running) })
}

// admit leaves out what would make HAProxy refuse its whole config.
func (d *daemon) admit(listeners []model.Listener) (good []model.Listener, err error) {
	if len(listeners) == 0 {
		return nil, nil
	}
	if _, err := exec.LookPath("haproxy"); err != nil {
		return nil, errors.New("haproxy is not on PATH: install HAProxy 2.6 or later, or use lbctl's image")
	}
	if err := os.MkdirAll(d.jail(), 0o755); err != nil {
		return nil, err
	}
	for _, l := range listeners {
		paths, fatal := l.Certificates, d.canBind(l.Address)
		l.Certificates = nil
		for _, path := range paths {
			name, fault := d.certificate(path)
			if err = errors.Join(err, fault); name != "" {
				l.Certificates = append(l.Certificates, name)
			}
		}
		if len(l.Certificates) > 0 && fatal == nil {
			dir, bundleErr := d.bundle(l.Certificates)
			l.Certificates, fatal = []string{dir}, bundleErr
		}
		if err = errors.Join(err, fatal); fatal == nil && (len(paths) == 0 || len(l.Certificates) > 0) {
			good = append(good, l)
		}
	}
	return good, err
}

func (d *daemon) canBind(addr netip.AddrPort) error {
	if d.current != nil && slices.ContainsFunc(d.running[addr.Addr()], func(l model.Listener) bool { return l.Address == addr }) {
		return nil
	}
	free := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
	}}
	listener, err := free.Listen(context.Background(), map[bool]string{true: "tcp4", false: "tcp6"}[addr.Addr().Is4()], addr.String())
	if err != nil {
		return fmt.Errorf("%w; bind what has that port to the node's own address, or use another port", err)
	}
	return listener.Close()
}
