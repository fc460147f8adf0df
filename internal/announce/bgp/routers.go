package bgp

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
)

var errSearching = errors.New("looking for the router")

// routers finds unnumbered peers, in the background. It is safe for concurrent use.
type routers struct {
	find func(link string) (netip.Addr, error)

	mu     sync.Mutex
	byLink map[string]*search
}

type search struct {
	address netip.Addr
	err     error
	running bool
}

// on returns the last router that was found on a link. Unless that is confirmed, it looks again: the router may have been replaced.
func (r *routers) on(link string, confirmed bool) (netip.Addr, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.byLink[link]
	if s == nil {
		s = &search{err: errSearching}
		r.byLink[link] = s
	}
	if !s.running && (!confirmed || !s.address.IsValid()) {
		s.running = true
		go r.search(link, s)
	}
	if s.address.IsValid() {
		return s.address, nil
	}
	return s.address, s.err
}

func (r *routers) search(link string, s *search) {
	addr, err := r.find(link)
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.running = false; err != nil {
		s.err = fmt.Errorf("no router is found on %s (%w); check the link, and that the router has an unnumbered neighbour there", link, err)
	} else {
		s.address = addr
	}
}
