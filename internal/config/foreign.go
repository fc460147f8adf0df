package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

const (
	kubeVIPAddresses = "kube-vip.io/loadbalancerIPs"
	// ShareByAddress is the key of kube-vip's Services, which share an address just by naming it.
	ShareByAddress = "kube-vip: by address"
)

// counterparts has, for each thing that a Service can ask for, the annotations of other tools that ask for it.
// The first that is set counts.
var counterparts = []struct {
	meaning string
	keys    []string
}{
	{"addresses", []string{"metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs", kubeVIPAddresses, "lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips"}},
	{"pool", []string{"metallb.io/address-pool", "metallb.universe.tf/address-pool"}},
	{"share", []string{"metallb.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip", "lbipam.cilium.io/sharing-key", "io.cilium/lb-ipam-sharing-key"}},
	{"interface", []string{"kube-vip.io/serviceInterface"}},
	{"ignore", []string{"kube-vip.io/ignore"}},
	{"mac", []string{"kube-vip.io/hwaddr"}},
	{"host", []string{"kube-vip.io/loadbalancerHostname"}},
}

// bookkeeping are the annotations that those tools write themselves. They ask for nothing.
var bookkeeping = []string{
	"metallb.io/ip-allocated-from-pool", "metallb.universe.tf/ip-allocated-from-pool", "kube-vip.io/vipHost", "kube-vip.io/requestedIP",
	"kube-vip.io/active-endpoint", "kube-vip.io/active-endpoint-ipv6", "kube-vip.io/egress-nftables-table",
}

// Foreign is what a Service asks for by the annotations of MetalLB, kube-vip and Cilium, where lbctl's own leave room.
type Foreign struct {
	Addresses              []netip.Addr
	Pool, Share, Interface string
	// MAC and HostName are for a lease by DHCP.
	MAC, HostName string
	// Ignore means that the Service is to be left alone.
	Ignore bool
	// Text sums all that up, but for Share and the lease, whichever annotations say it. It is part of the ledger's format.
	Text string
	// Notices name each annotation that has no effect, and say why.
	Notices []string
}

// ParseForeign reads other tools' annotations, given what the Service asks of lbctl itself.
func ParseForeign(annotations map[string]string, lb *model.LoadBalancer, own model.Request) (f Foreign, err error) {
	rest := maps.Clone(annotations)
	maps.DeleteFunc(rest, func(key, value string) bool { return trim(value) == "" || slices.Contains(bookkeeping, key) })
	var texts, faults []string
	for _, c := range counterparts {
		var first, text string
		for _, key := range c.keys {
			value := trim(rest[key])
			if delete(rest, key); first == "" && value != "" {
				first, text = key, value
			} else if value != "" && value != text {
				f.Notices = append(f.Notices, fmt.Sprintf("%s has no effect, since %s wins", key, first))
			}
		}
		if first == "" {
			continue
		}
		switch winner, err := f.read(c.meaning, first, text, lb, own); {
		case winner != "":
			f.Notices = append(f.Notices, fmt.Sprintf("%s has no effect, since %s wins", first, winner))
		case err != nil:
			faults = append(faults, fmt.Sprintf("annotation %s: %v", first, err))
			texts = append(texts, c.meaning+" "+quote(text))
		}
	}
	for text, set := range map[string]bool{fmt.Sprint("addresses ", f.Addresses): len(f.Addresses) > 0, "pool " + f.Pool: f.Pool != "", "interface " + f.Interface: f.Interface != "", "ignore": f.Ignore} {
		if set {
			texts = append(texts, text)
		}
	}
	slices.Sort(texts)
	for _, key := range slices.Sorted(maps.Keys(rest)) {
		why := "lbctl has nothing like it"
		if strings.HasSuffix(key, "sharing-cross-namespace") {
			why = "the pool's shareAcrossNamespaces decides that"
		}
		f.Notices = append(f.Notices, key+" has no effect, since "+why)
	}
	if f.Text = strings.Join(texts, ", "); len(faults) > 0 {
		err = errors.New(strings.Join(faults, ". "))
	}
	return f, err
}

// read takes in one annotation, or returns the setting of lbctl's that says otherwise.
func (f *Foreign) read(meaning, key, text string, lb *model.LoadBalancer, own model.Request) (winner string, err error) {
	ours := func(name string) string {
		if trim(lb.Annotations[name]) == "" {
			return ""
		}
		return informers.Prefix + name
	}
	switch meaning {
	case "addresses":
		return f.readAddresses(key, text, own.Addresses, ours("addresses"))
	case "pool":
		if winner = cmp.Or(ours("pool"), ours("addresses")); winner == "" {
			f.Pool, err = parseObjectName(text)
		} else if text == own.Pool {
			winner = ""
		}
	case "share":
		if winner = ours("share"); winner == "" {
			if f.Share, err = parseShareKey(text); err != nil { // The other tools have no limit.
				f.Share, err = fmt.Sprintf("%.16x", sha256.Sum256([]byte(text))), nil
			}
		} else if text == own.Share {
			winner = ""
		}
	case "interface":
		if text != "auto" {
			f.Interface, err = parseInterface(text)
		}
	case "mac":
		first, _, _ := strings.Cut(text, ",") // It has one for each family.
		if mac, err := net.ParseMAC(first); err == nil && len(mac) == 6 && mac[0]&1 == 0 {
			f.MAC = mac.String()
		} else if first != "" {
			f.Notices = append(f.Notices, key+" has no effect, since it is not one machine's MAC address")
		}
	case "host":
		if name := strings.ToLower(text); len(validation.IsDNS1123Subdomain(name)) == 0 {
			f.HostName = name
		} else {
			f.Notices = append(f.Notices, key+" has no effect, since it is no host name")
		}
	case "ignore":
		if text == "true" && lb.Class == Class {
			return "its loadBalancerClass", nil
		} else if text == "true" && len(lb.Annotations) > 0 {
			return informers.Prefix + slices.Min(slices.Collect(maps.Keys(lb.Annotations))), nil
		}
		f.Ignore = text == "true"
	}
	return winner, err
}

func (f *Foreign) readAddresses(key, text string, own []netip.Addr, annotation string) (winner string, err error) {
	if items := strings.Fields(strings.ReplaceAll(text, ",", " ")); key == kubeVIPAddresses && len(items) > 1 && slices.Contains(items, "::") {
		f.Notices = append(f.Notices, `the "::" in `+key+" has no effect, since lbctl does not speak DHCPv6")
		text = strings.Join(slices.DeleteFunc(items, func(item string) bool { return item == "::" }), ",")
	}
	addresses, err := parseAddresses(text)
	slices.SortFunc(addresses, netip.Addr.Compare)
	switch {
	case annotation != "" && !slices.Equal(addresses, slices.SortedFunc(slices.Values(own), netip.Addr.Compare)):
		return annotation, nil
	case len(own) == 0 || slices.Contains(addresses, own[0]):
	case key == kubeVIPAddresses && err == nil: // as in kube-vip
		f.Notices = append(f.Notices, "spec.loadBalancerIP has no effect, since "+key+" wins")
	default:
		return "spec.loadBalancerIP", nil
	}
	if key == kubeVIPAddresses && slices.ContainsFunc(addresses, netip.Addr.IsGlobalUnicast) {
		f.Share = ShareByAddress
	}
	f.Addresses = addresses
	return "", err
}
