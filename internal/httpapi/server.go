// Package httpapi is the agent's HTTP port, and the way that it and the control socket answer.
package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// Listen opens the HTTP port. isVIP, if set, tells the addresses on which it is to stay closed.
func Listen(address string, isVIP func(netip.Addr) bool) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: free the port or set --http-address", err)
	}
	if isVIP != nil {
		listener = offVIPs{listener, isVIP}
	}
	return listener, nil
}

// offVIPs resets connections to a VIP. The rules close the port on most, but not on one that is only held.
type offVIPs struct {
	net.Listener
	isVIP func(netip.Addr) bool
}

func (l offVIPs) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || !l.isVIP(conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()) {
			return conn, err
		}
		_, _ = conn.(*net.TCPConn).SetLinger(0), conn.Close()
	}
}

// Serve serves until ctx ends, and closes the listener.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
