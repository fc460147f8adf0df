// Package keepalived renders keepalived's config, validates it, and runs
// keepalived as a supervised child that reports its VRRP states.
package keepalived

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"text/template"
	"time"

	"github.com/lbctl/lbctl/templates"
)

// ID names a VRRP instance.
type ID struct {
	Interface string
	VRID      uint8
}

func (id ID) String() string { return fmt.Sprintf("%s-%d", id.Interface, id.VRID) }

// Instance is one VRRPv3 election on one link. It never preempts a master.
type Instance struct {
	ID ID
	// LinkIndex, if set, has keepalived reload when the link is made again. Its
	// timers stop with the old link's sockets, so a backup would never take over.
	LinkIndex int
	Priority  uint8
	// Interval is the time between adverts, a multiple of 10 ms.
	Interval time.Duration
	// Anchor is the one address in the adverts, and decides their family. It
	// must be the same on all nodes: up to 2.3.2, keepalived discards adverts that
	// differ. Later versions accept them; see AcceptsAnyAnchor.
	Anchor netip.Addr
	// Addresses are held by the master but not advertised, so nodes may
	// disagree on them without splitting the election.
	Addresses []netip.Addr
	// Source, if set, makes the adverts unicast, from Source to Peers.
	Source netip.Addr
	Peers  []netip.Addr
}

// keepalived's language has includes, variables and no way to escape them, so
// text reaches it only if it matches one of these.
var (
	plainInterface = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}$`)
	plainPath      = regexp.MustCompile(`^/[A-Za-z0-9_./@+-]*$`)
)

// ValidInterface reports whether an Instance may use the interface name.
func ValidInterface(name string) bool { return plainInterface.MatchString(name) }

// ValidInterval reports whether VRRPv3 can carry the advert interval.
func ValidInterval(d time.Duration) bool {
	const unit = 10 * time.Millisecond
	return d >= unit && d <= 4095*unit && d%unit == 0
}

var configTemplate = template.Must(template.New("keepalived.conf").Parse(templates.Keepalived))

// Render returns the config of a keepalived whose files are in dir.
func Render(dir string, instances []Instance) ([]byte, error) {
	return render(view{files(dir), instances, true})
}

func render(v view) ([]byte, error) {
	if err := errors.Join(v.validate(), validate(v.Instances)); err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err := configTemplate.Execute(&text, v)
	return text.Bytes(), err
}

// validate makes the checks that keepalived's --config-test leaves out.
func validate(instances []Instance) error {
	ids, addresses := map[ID]bool{}, map[netip.Addr]bool{}
	odd := func(a netip.Addr) bool { return !a.IsValid() || a.Zone() != "" }
	for _, in := range instances {
		switch {
		case !ValidInterface(in.ID.Interface):
			return fmt.Errorf("interface name %q has characters that keepalived's config cannot carry", in.ID.Interface)
		case in.ID.VRID == 0 || ids[in.ID]:
			return fmt.Errorf("instance %s: the VRID is 0 or used twice", in.ID)
		case in.Priority == 0 || in.Priority == 255:
			return fmt.Errorf("instance %s: priority %d is outside 1-254", in.ID, in.Priority)
		case !ValidInterval(in.Interval):
			return fmt.Errorf("instance %s: interval %s is not a multiple of 10ms up to 40.95s", in.ID, in.Interval)
		case odd(in.Anchor) || in.Source.Zone() != "" || slices.ContainsFunc(slices.Concat(in.Addresses, in.Peers), odd):
			return fmt.Errorf("instance %s: an address is missing or has a zone", in.ID)
		}
		ids[in.ID] = true
		for _, addr := range in.Addresses {
			if addresses[addr] {
				return fmt.Errorf("instance %s: %s is listed twice", in.ID, addr)
			}
			addresses[addr] = true
		}
	}
	return nil
}

// view is what the template sees.
type view struct {
	files
	Instances []Instance
	// Tracks means that the instances follow the track files.
	Tracks bool
}

// Peers never returns an empty list, which keepalived would take for multicast
// mode; changing mode on a reload drops the addresses. A lone node sends its
// unicast adverts to VRRP's multicast address instead.
func (view) Peers(in Instance) []netip.Addr {
	switch {
	case len(in.Peers) > 0:
		return in.Peers
	case in.Source.Is4():
		return []netip.Addr{netip.MustParseAddr("224.0.0.18")}
	default:
		return []netip.Addr{netip.MustParseAddr("ff02::12")}
	}
}

// files names the files in a keepalived's folder.
type files string

func (f files) validate() error {
	if !plainPath.MatchString(string(f)) {
		return fmt.Errorf("keepalived cannot use the folder %q: choose an absolute path of letters, digits and _./@+-", string(f))
	}
	return nil
}

func (f files) path(name string) string   { return filepath.Join(string(f), name) }
func (f files) FIFO() string              { return f.path("states.fifo") }
func (f files) PenaltyFile() string       { return f.path("penalty") }
func (f files) EligibleFile(id ID) string { return f.path("eligible-" + id.String()) }
