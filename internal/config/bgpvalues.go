package config

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lbctl/lbctl/internal/model"
)

// The words that may stand for a peer's ASN.
const internalASN, externalASN = "internal", "external"

var (
	peerName  = regexp.MustCompile(`^[A-Za-z0-9:][A-Za-z0-9_.:/-]{0,252}$`)
	wellKnown = map[string]string{"graceful-shutdown": "65535:0", "no-export": "65535:65281", "no-advertise": "65535:65282", "no-export-subconfed": "65535:65283", "no-peer": "65535:65284"}
)

// nodeValue reads a value that parse accepts, or the label or annotation that has one.
func nodeValue[T any](r *reader, target *model.NodeValue, parse func(string) (T, error)) func(*yaml.Node) {
	return func(n *yaml.Node) {
		if *target = (model.NodeValue{}); n.Kind != yaml.MappingNode {
			one(r, &target.Text, func(text string) (string, error) {
				value, err := parse(text)
				return fmt.Sprint(value), err
			})(n)
			return
		}
		faults := len(r.errors)
		given := r.mapping(n, "", fields{"label": one(r, &target.Label, parseKeyName), "annotation": one(r, &target.Annotation, parseKeyName)})
		if len(given) != 1 && len(r.errors) == faults {
			r.fail(n, "expected a value, or where each node has it; write {label: KEY} or {annotation: KEY}")
		}
	}
}

func parseKeyName(text string) (string, error) {
	if len(validation.IsQualifiedName(text)) > 0 {
		return "", fmt.Errorf("%s is not the key of a label or an annotation; write one like example.com/router", quote(text))
	}
	return text, nil
}

func parseAnnounce(text string) (model.Announce, error) {
	word, err := parseChoice("way to announce", text, []string{"layer2", string(model.ByBGP), string(model.ByBoth)})
	return model.Announce(strings.TrimPrefix(word, "layer2")), err
}

func parseFamily(text string) (string, error) {
	return parseChoice("family", text, []string{"IPv4", "IPv6"})
}

func parsePeerName(text string) (string, error) {
	if !peerName.MatchString(text) {
		return "", fmt.Errorf("%s is not a name; use letters, digits and _.:/-", quote(text))
	}
	return text, nil
}

// parsePeerAddress also accepts a link-local address, as some clouds' routers have.
func parsePeerAddress(text string) (netip.Addr, error) {
	if addr, err := netip.ParseAddr(text); err == nil && addr.IsLinkLocalUnicast() && addr.Zone() == "" {
		return addr.Unmap(), nil
	}
	return parseAddress(text)
}

func parseRouterID(text string) (netip.Addr, error) {
	id, err := netip.ParseAddr(text)
	if err != nil || !id.Is4() || id.IsUnspecified() {
		return id, fmt.Errorf("%s is not a router ID; write it as an IPv4 address, like 192.0.2.1", quote(text))
	}
	return id, nil
}

func parseASN(text string) (uint32, error) {
	asn, err := strconv.ParseUint(strings.TrimPrefix(strings.ToUpper(text), "AS"), 10, 32)
	if err != nil || asn == 0 || asn == math.MaxUint32 {
		return 0, fmt.Errorf("%s is not an ASN; write a whole number from 1 to %d, with no dot", quote(text), uint32(math.MaxUint32-1))
	}
	return uint32(asn), nil
}

// parsePeerASN returns the number's digits, or one of the two words.
func parsePeerASN(text string) (string, error) {
	if word := strings.ToLower(text); word == internalASN || word == externalASN {
		return word, nil
	}
	asn, err := parseASN(text)
	return fmt.Sprint(asn), err
}

func parsePasswordFile(text string) (string, error) {
	if _, err := parseFilePath(text); err != nil { // The text may be the password itself, so the error leaves it out.
		return "", errors.New("passwordFile is not an absolute path; mount the Secret into lbctl's Pod and name the file, like /etc/lbctl/secrets/bgp/password")
	}
	return filepath.Clean(text), nil
}

// seconds parses one of BGP's timers.
func seconds(least time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		if err != nil || d%time.Second != 0 || d < least*time.Second || d > math.MaxUint16*time.Second {
			return 0, fmt.Errorf("%s is not a time from %ds to 65535s; write whole seconds with their unit, like 9s", quote(text), least)
		}
		return d, nil
	}
}

func parseBFDInterval(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d%time.Millisecond != 0 || d < 10*time.Millisecond || d > time.Minute {
		return 0, fmt.Errorf("%s is not a time from 10ms to 1m; write it with a unit, like 100ms", quote(text))
	}
	return d, nil
}

func upTo(what string, limit int) func(string) (int, error) {
	return func(text string) (int, error) { return parseNumber(text, what, limit) }
}

func parseMetric(text string) (*uint32, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return nil, fmt.Errorf("%s is not a number from 0 to %d; write one, like 100", quote(text), uint32(math.MaxUint32))
	}
	return new(uint32(n)), nil
}

func parseCommunity(text string) (c model.Community, err error) {
	number, named := wellKnown[strings.ToLower(text)]
	if !named {
		number = strings.TrimPrefix(text, "large:")
	}
	parts, bits := strings.Split(number, ":"), 16
	if c.Large = len(parts) == 3; c.Large {
		bits = 32
	} else if len(parts) != 2 {
		err = strconv.ErrSyntax
	}
	for i := 0; i < len(parts) && err == nil; i++ {
		var part uint64
		part, err = strconv.ParseUint(parts[i], 10, bits)
		c.Parts[i] = uint32(part)
	}
	if err != nil {
		return c, fmt.Errorf("%s is not a community; write two numbers up to 65535 like 64512:100, three like 4200000000:1:2, or a name like no-export", quote(text))
	}
	return c, nil
}

func parseAdvertisementNames(text string) (names []string, err error) {
	for _, name := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
		if _, err := parseObjectName(name); err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	if len(text) > 128 { // Each address has them in the ledger.
		return nil, errors.New("longer than 128 bytes; name fewer")
	}
	return names, nil
}
