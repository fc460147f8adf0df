package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

// Class is lbctl's load balancer class.
const Class = informers.Prefix + "lbctl"

// ParseRequest reads a Service's annotations and fields. Beside an error, what
// was bad has its default, except that a bad source range admits no one.
func ParseRequest(lb *model.LoadBalancer) (model.Request, error) {
	r := model.Request{ProxyProtocol: 1, Scheduler: defaultScheduler, Restricted: len(lb.SourceRanges) > 0}
	annotations := map[string]func(string) error{
		"pool":           into(&r.Pool, parseObjectName),
		"addresses":      into(&r.Addresses, parseAddresses),
		"share":          into(&r.Share, parseShareKey),
		"method":         into(&r.Method, parseMethod),
		"proxy-protocol": into(&r.ProxyProtocol, parseProxyProtocol),
		"scheduler":      into(&r.Scheduler, parseScheduler),
		"check":          into(&r.Check, parseCheck),
		"drain-timeout":  into(&r.DrainTimeout, parseDrainTimeout),
		"advertisements": into(&r.Advertisements, parseAdvertisementNames),
	}
	var faults []string
	for _, name := range slices.Sorted(maps.Keys(lb.Annotations)) {
		var err error
		if read, known := annotations[name]; !known {
			err = fmt.Errorf("unknown; %s", advise(name, slices.Sorted(maps.Keys(annotations))))
		} else if text := trim(lb.Annotations[name]); text != "" {
			err = read(text)
		}
		if err != nil {
			r.BadMethod = r.BadMethod || name == "method"
			faults = append(faults, fmt.Sprintf("annotation %s%s: %v", informers.Prefix, name, err))
		}
	}
	if text := trim(lb.IP); text != "" {
		switch addr, err := parseRequested(text); {
		case err != nil:
			faults = append(faults, "loadBalancerIP: "+err.Error())
		case r.Addresses == nil:
			r.Addresses = []netip.Addr{addr}
		case !slices.Contains(r.Addresses, addr):
			faults = append(faults, "loadBalancerIP differs from the addresses annotation; remove one of the two")
		}
	}
	for _, text := range lb.SourceRanges {
		if prefix, err := parseSourceRange(trim(text)); err != nil {
			faults = append(faults, "loadBalancerSourceRanges: "+err.Error())
		} else {
			r.SourceRanges = append(r.SourceRanges, prefix)
		}
	}
	if len(faults) > 0 {
		return r, errors.New(strings.Join(faults, ". "))
	}
	return r, nil
}

func into[T any](target *T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		value, err := parse(text)
		if err == nil {
			*target = value
		}
		return err
	}
}

func parseShareKey(text string) (string, error) {
	if len(text) > 63 {
		return "", errors.New("longer than 63 bytes; shorten it")
	}
	return text, nil
}

// parseRequested also accepts 0.0.0.0, which asks for a lease.
func parseRequested(text string) (netip.Addr, error) {
	switch text {
	case "0.0.0.0":
		return netip.IPv4Unspecified(), nil
	case "::":
		return netip.Addr{}, errors.New(`"::" asks for DHCPv6, which lbctl does not speak; name an address of a pool, or remove it`)
	}
	return parseAddress(text)
}

func parseAddresses(text string) (addresses []netip.Addr, err error) {
	for _, item := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
		addr, err := parseRequested(item)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(addresses, func(a netip.Addr) bool { return a.Is4() == addr.Is4() }) {
			return nil, errors.New("two addresses of one family; list at most one IPv4 and one IPv6 address")
		}
		addresses = append(addresses, addr)
	}
	return addresses, nil
}

// parseCheck reads the YAML of a VIP's check field.
func parseCheck(text string) (model.Check, error) {
	roots, err := documents([]byte(text), newBudget(annotationLimits))
	if err != nil || len(roots) != 1 {
		return model.Check{}, errors.New(cmp.Or(err, &Error{Message: "write tcp, or fields like {type: http, path: /healthz}"}).Message)
	}
	var r reader
	check := r.check(roots[0])
	if len(r.errors) > 0 {
		return model.Check{}, errors.New(r.errors[0].Message)
	}
	return check, nil
}

// parseSourceRange accepts a CIDR or one address.
func parseSourceRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil && addr.Zone() == "" {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	if err != nil || prefix.Addr().Is4In6() {
		return prefix, fmt.Errorf("%s is not a CIDR; write one like 192.0.2.0/24", quote(text))
	}
	return prefix.Masked(), nil
}
