package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model"
)

// FullFormKey is the ConfigMap key that holds the full form.
const FullFormKey = "lbctl.yaml"

// ParseConfigMap parses a ConfigMap's data: the full form under FullFormKey,
// and the short form under each key that is an IPv4 address.
func ParseConfigMap(data map[string]string) Result {
	return parseConfigMap(data, newBudget(sourceLimits))
}

func parseConfigMap(data map[string]string, b *budget) Result {
	for _, value := range data {
		b.written += len(value)
	}
	if b.written > MaxBytes {
		return Result{Errors: []Error{tooLarge}}
	}
	result := parseFile([]byte(data[FullFormKey]), b)
	for i := range result.Errors {
		result.Errors[i].Key = FullFormKey
	}
	inFullForm := byAddress(result.VIPs)
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if key == FullFormKey {
			continue
		}
		vip, err := parseShort(key, data[key])
		if vip.Defaulted {
			vip.Method = cmp.Or(result.method, vip.Method)
		}
		if _, twice := inFullForm[vip.Address]; twice && err == nil {
			err = fmt.Errorf("also listed in %s; remove one of the two", FullFormKey)
		}
		if err != nil {
			result.Errors = append(result.Errors, Error{Key: key, VIP: vip.Address, Services: namedIn(data[key]), Message: err.Error()})
		} else {
			result.VIPs = append(result.VIPs, vip)
		}
	}
	return result
}

// parseShort reads "namespace/name[:METHOD]", with commas or newlines between
// several. Beside an error, the VIP has its address if the key was good.
func parseShort(key, value string) (model.Entry, error) {
	addr, err := parseKey(key)
	if err != nil {
		return model.Entry{}, err
	}
	vip := model.Entry{Address: addr, Method: model.NAT, Scheduler: defaultScheduler, Short: true}
	seen, methodSet := map[string]bool{}, false
	for line := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line, _, _ = strings.Cut(line, "#")
		for item := range strings.SplitSeq(line, ",") {
			if item = trim(item); item == "" {
				continue
			}
			text, method, hasMethod := strings.Cut(item, ":")
			name, err := parseService(trim(text))
			if err != nil {
				return vip, err
			}
			if _, err := parsePort(trim(method)); err == nil {
				return vip, fmt.Errorf("%s has a port, but a VIP serves all the ports of its Service; write %q", quote(item), name)
			}
			if hasMethod {
				earlier := vip.Method
				if vip.Method, err = parseMethod(trim(method)); err != nil {
					return vip, err
				} else if methodSet && vip.Method != earlier {
					return vip, fmt.Errorf("a VIP has one method, and this one has %s and %s; remove one, or use two VIPs", earlier, vip.Method)
				}
				methodSet = true
			}
			if !seen[name.String()] {
				seen[name.String()] = true
				vip.Services = append(vip.Services, name)
			}
		}
	}
	if vip.Method == model.PROXY {
		vip.ProxyProtocol = 1
	}
	vip.Defaulted = !methodSet
	return vip, nil
}

// namedIn returns the Services in a short form that has a fault.
func namedIn(value string) (names []model.Name) {
	for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == '\n' }) {
		text, _, _ := strings.Cut(item, ":")
		if name, err := parseService(trim(text)); err == nil {
			names = append(names, name)
		}
	}
	return names
}

func parseKey(key string) (netip.Addr, error) {
	if addr, err := netip.ParseAddr(key); err == nil && addr.Is4() {
		return addr, usable(addr)
	}
	if addr, err := netip.ParseAddr(strings.NewReplacer("-", ":", "_", ":").Replace(key)); err == nil && addr.Is6() {
		return netip.Addr{}, fmt.Errorf("a key cannot be an IPv6 address; list the VIP in %s", FullFormKey)
	}
	if key != "" && key[0] >= '0' && key[0] <= '9' {
		return netip.Addr{}, fmt.Errorf("not an IPv4 address; write one like 192.0.2.10, with no port, prefix or leading zeros")
	}
	return netip.Addr{}, fmt.Errorf("a key is an IPv4 address or %s; did you mean %[1]q?", FullFormKey)
}
