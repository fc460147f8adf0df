package config

import (
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

const defaultScheduler = "rr"

var (
	// schedulers are all that Linux has, the likeliest meaning of a typo first.
	schedulers = []string{"rr", "wrr", "wlc", "lc", "sh", "mh", "dh", "sed", "nq", "fo", "ovf", "lblc", "lblcr", "twos"}
	// synonyms map words from other tools to ours, for suggestions.
	synonyms = map[string]string{
		"roundrobin": "rr", "round-robin": "rr", "leastconn": "lc", "source": "sh", "maglev": "mh",
		"ip": "address", "vip": "address", "addr": "address", "iface": "interface", "dev": "interface",
		"svc": "services", "algorithm": "scheduler", "mode": "method", "peers": "neighbours",
		"proto": "protocol", "healthcheck": "check", "masq": "NAT", "direct": "DR",
		"tls": "certificates", "cert": "certificates", "strip": "stripPrefix", "prefix": "path", "backend": "service", "sticky": "cookie",
		"peeraddress": "address", "peerasn": "asn", "myasn": "localASN", "ebgpmultihop": "multihop", "localpref": "localPreference", "l2": "layer2", "arp": "layer2",
	}
	dnsLabel = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
)

// trim removes the spaces, and the invisible characters that editors and web
// pages leave, from both ends.
func trim(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
}

// quote makes a user's text fit for one line of a message.
func quote(s string) string {
	const limit = 64
	if len(s) > limit {
		return strconv.QuoteToASCII(s[:limit]) + "..."
	}
	return strconv.QuoteToASCII(s)
}

// advise returns the likely fix for a word that is none of the choices.
func advise(word string, choices []string) string {
	word = strings.ToLower(word)
	length := utf8.RuneCountInString(word)
	best, least := "", min(3, length/3+1)+1
	if synonym := synonyms[word]; slices.Contains(choices, synonym) {
		best, least = synonym, 0
	}
	for _, choice := range choices {
		if length-len(choice) < least { // or else it is too long to be nearer
			if d := levenshtein.ComputeDistance(word, strings.ToLower(choice)); d < least {
				best, least = choice, d
			}
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "use one of " + strings.Join(choices, ", ")
}

// parseChoice returns the choice that text spells, in any case.
func parseChoice(what, text string, choices []string) (string, error) {
	for _, choice := range choices {
		if strings.EqualFold(text, choice) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("unknown %s %s; %s", what, quote(text), advise(text, choices))
}

func parseMethod(text string) (model.Method, error) {
	method, err := parseChoice("method", text, []string{string(model.NAT), string(model.DSR), string(model.DR), string(model.PROXY), string(model.HTTP), string(model.Delegate)})
	return model.Method(method), err
}

func parseScheduler(text string) (string, error) { return parseChoice("scheduler", text, schedulers) }

func parseCheckType(text string) (string, error) {
	return parseChoice("check type", text, []string{"tcp", "http", "https"})
}

func parseProtocol(text string) (model.Protocol, error) {
	protocol, err := parseChoice("protocol", text, []string{string(model.TCP), string(model.UDP), string(model.SCTP)})
	return model.Protocol(protocol), err
}

// parseAddress accepts an address that a host on a LAN can have.
func parseAddress(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if prefix, prefixErr := netip.ParsePrefix(text); prefixErr == nil {
		if addr, err = prefix.Addr(), nil; !prefix.IsSingleIP() {
			return netip.Addr{}, fmt.Errorf("%s has a prefix length; write one address, such as %s", quote(text), addr)
		}
	}
	if withPort, portErr := netip.ParseAddrPort(text); portErr == nil {
		return netip.Addr{}, fmt.Errorf("%s has a port; write the address alone", quote(withPort.String()))
	}
	if err != nil {
		return netip.Addr{}, fmt.Errorf("%s is not an IP address; write one like 192.0.2.10 or 2001:db8::10, with no leading zeros", quote(text))
	}
	return addr.Unmap(), usable(addr)
}

func usable(addr netip.Addr) error {
	var kind string
	switch plain := addr.Unmap(); {
	case addr.Zone() != "":
		return fmt.Errorf("%s has a zone; write the address alone", quote(addr.String()))
	case plain.IsLoopback():
		kind = "a loopback"
	case plain.IsMulticast():
		kind = "a multicast"
	case plain.IsLinkLocalUnicast():
		kind = "a link-local"
	case !plain.IsGlobalUnicast() || plain.Is4() && plain.As4()[0] == 0:
		kind = "a reserved"
	default:
		return nil
	}
	return fmt.Errorf("%s is %s address; use a unicast address of your network", addr, kind)
}

// parseBackend accepts ADDRESS:PORT, or an address alone, which gets port 0.
func parseBackend(text string) (netip.AddrPort, error) {
	backend, err := netip.ParseAddrPort(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		backend = netip.AddrPortFrom(addr, 0)
	} else if err != nil || backend.Port() == 0 {
		return backend, fmt.Errorf("%s is not a backend; write 192.0.2.1:6443 or \"[2001:db8::1]:6443\"", quote(text))
	}
	return netip.AddrPortFrom(backend.Addr().Unmap(), backend.Port()), usable(backend.Addr())
}

// ParseName accepts NAMESPACE/NAME, or a bare name in the default namespace.
// It checks the namespace only: what a name may hold depends on its kind.
func ParseName(text string) (model.Name, error) {
	namespace, name, qualified := strings.Cut(text, "/")
	if !qualified {
		namespace, name = "default", text
	}
	namespace, name = trim(namespace), trim(name)
	if !dnsLabel.MatchString(namespace) || name == "" || strings.ContainsAny(name, "/ ") {
		return model.Name{}, fmt.Errorf("%s is not of the form namespace/name", quote(text))
	}
	return model.Name{Namespace: namespace, Name: name}, nil
}

func parseService(text string) (model.Name, error) {
	valid := func(text string) (model.Name, bool) {
		name, err := ParseName(text)
		return name, err == nil && dnsLabel.MatchString(name.Name)
	}
	if name, ok := valid(text); ok {
		return name, nil
	}
	// Look for the name behind capitals, quotes, a port, a backslash or the DNS form.
	guess, _, _ := strings.Cut(strings.ToLower(strings.Trim(text, "\"'“”‘’/")), ":")
	guess = strings.NewReplacer(`\`, "/", "_", "-").Replace(guess)
	if _, err := netip.ParseAddr(guess); err == nil {
		return model.Name{}, fmt.Errorf("%s is an address, not a Service; list fixed backends under ports in %s", quote(text), FullFormKey)
	}
	if parts := strings.Split(guess, "."); len(parts) > 1 {
		guess = parts[1] + "/" + parts[0]
	}
	if name, ok := valid(guess); ok {
		return model.Name{}, fmt.Errorf("%s is not a Service name; did you mean %q?", quote(text), name)
	}
	return model.Name{}, fmt.Errorf("%s is not a Service name; write namespace/name, with commas between several", quote(text))
}

func parseInterface(text string) (string, error) {
	if !keepalived.ValidInterface(text) {
		return "", fmt.Errorf("%s is not an interface name; use up to 15 letters, digits and _.-", quote(text))
	}
	return text, nil
}

func parsePath(text string) (string, error) {
	if u, err := url.ParseRequestURI(text); err == nil && strings.HasPrefix(text, "/") && !strings.Contains(text, " ") {
		return u.RequestURI(), nil
	}
	return "", fmt.Errorf("%s is not a URL path; write one like /healthz", quote(text))
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil || d < 100*time.Millisecond || d > time.Hour {
		return 0, fmt.Errorf("%s is not a time from 100ms to 1h; write it with a unit, like 2s", quote(text))
	}
	return d, nil
}

func parseDrainTimeout(text string) (*time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d > 24*time.Hour {
		return nil, fmt.Errorf("%s is not a time from 0 to 24h; write it with the unit s, m or h, like 30s", quote(text))
	}
	return &d, nil
}

func parseCount(text string) (int, error) { return parseNumber(text, "count", 100) }

func parsePort(text string) (uint16, error) {
	port, err := parseNumber(text, "port", 65535)
	return uint16(port), err
}

func parseNumber(text, what string, limit int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > limit {
		return 0, fmt.Errorf("%s is not a %s; write a whole number from 1 to %d", quote(text), what, limit)
	}
	return n, nil
}
