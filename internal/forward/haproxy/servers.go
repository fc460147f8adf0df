package haproxy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// servers is what a process has: whether each server of each backend is enabled, by name.
type servers map[string]map[string]bool

// readServers asks about one backend, or with "" about all.
func (p *process) readServers(backend string) (servers, error) {
	text, err := ask(p.socket, "show servers state "+backend, askTimeout)
	if err != nil {
		return nil, fmt.Errorf("ask HAProxy for its servers: %w", err)
	} else if !strings.HasPrefix(text, "1\n") {
		return nil, fmt.Errorf("HAProxy lists its servers as %.80q; use version 2.6 or later", text)
	}
	have := servers{}
	for line := range strings.Lines(text) {
		if f := strings.Fields(line); len(f) > 6 && f[0] != "#" {
			if have[f[1]] == nil {
				have[f[1]] = map[string]bool{}
			}
			have[f[1]][f[3]] = f[6] == "0"
		}
	}
	return have, nil
}

// unlisted holds when each server that still has connections left its backend.
type unlisted map[string]time.Time

// sync makes a backend's servers match, and counts the changes. It adds before it
// takes away, so that the backend is never empty in between.
func (d *daemon) sync(b model.ProxyBackend, have map[string]bool) (changes int, err error) {
	var commands, idle []string
	for _, addr := range b.Servers {
		name := serverName(addr)
		enabled, exists := have[name]
		if !exists {
			commands = append(commands, fmt.Sprintf("add server %s/%s", backendName(b.ID), serverLine(b, addr)))
			if b.Cookie != "" { // A server that is added gets no cookie by itself.
				commands = append(commands, "enable dynamic-cookie backend "+backendName(b.ID))
			}
		}
		if !enabled {
			commands, changes = append(commands, fmt.Sprintf("set server %s/%s state ready", backendName(b.ID), name)), changes+1
		}
		delete(have, name)
	}
	since := unlisted{}
	for _, name := range slices.Sorted(maps.Keys(have)) {
		server := backendName(b.ID) + "/" + name
		if have[name] { // At weight 0 it would still get the clients that stick to it.
			commands, changes = append(commands, "set server "+server+" state maint"), changes+1
		}
		if !slices.ContainsFunc(b.Draining, func(addr netip.AddrPort) bool { return serverName(addr) == name }) {
			if since[name] = d.unlisted[b.ID][name]; since[name].IsZero() {
				since[name] = time.Now()
			}
			if time.Since(since[name]) >= *cmp.Or(b.DrainTimeout, &d.DrainTimeout) {
				idle = append(idle, "shutdown sessions server "+server)
			}
			idle = append(idle, "del server "+server) // refused for as long as it has connections
		}
	}
	if d.unlisted[b.ID] = since; len(since) == 0 {
		delete(d.unlisted, b.ID)
	}

	answer, err := d.current.send(commands)
	if answer = strings.TrimSpace(strings.ReplaceAll(answer, "New server registered.", "")); answer != "" {
		err = errors.Join(err, fmt.Errorf("HAProxy refused a change of servers: %s", strings.Join(strings.Fields(answer), " ")))
	}
	if err == nil {
		_, err = d.current.send(idle)
	}
	return changes, err
}

// send runs commands, in batches that fit in HAProxy's buffer.
func (p *process) send(commands []string) (answers string, err error) {
	for batch := range slices.Chunk(commands, 50) {
		answer, err := ask(p.socket, strings.Join(batch, ";"), askTimeout)
		if answers += answer + "\n"; err != nil {
			return answers, fmt.Errorf("change HAProxy's servers: %w", err)
		}
	}
	return answers, nil
}

// follow brings the servers of the results' addresses up to date. After a reload
// that failed, it still does so for the backends that HAProxy has.
func (d *daemon) follow(results map[netip.Addr]*result) {
	work, only := map[*result][]backend{}, ""
	for addr, r := range results {
		known := map[string]bool{}
		for _, b := range backendsOf(d.running[addr]) {
			known[b.ID] = true
		}
		if backends := slices.DeleteFunc(backendsOf(d.wanted[addr]), func(b backend) bool { return !known[b.ID] }); len(backends) > 0 {
			if work[r], only = backends, ""; len(work) == 1 && len(backends) == 1 {
				only = backendName(backends[0].ID)
			}
		}
	}
	if len(work) == 0 {
		return
	}
	have, err := d.current.readServers(only)
	for r, backends := range work {
		if r.Err = errors.Join(r.Err, err); err != nil {
			continue
		}
		for _, b := range backends {
			changes, err := d.sync(b.ProxyBackend, have[backendName(b.ID)])
			r.Changes, r.Err = r.Changes+changes, errors.Join(r.Err, err)
		}
	}
}
