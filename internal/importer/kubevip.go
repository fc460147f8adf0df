package importer

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lbctl/lbctl/internal/model"
)

// kubeVIPConfigMap reads that of kube-vip's cloud provider, if it is one. Its keys end in a namespace, or in "global".
func (im *Importer) kubeVIPConfigMap(o object, data map[string]string) {
	keys := slices.Sorted(maps.Keys(data))
	if !slices.ContainsFunc(keys, func(key string) bool {
		return key == "cidr-global" || key == "range-global" || strings.Contains(o.Metadata.Name, "vip") && (strings.HasPrefix(key, "cidr-") || strings.HasPrefix(key, "range-"))
	}) {
		return
	}
	im.recognized = true
	has := func(key string) bool { return data[key] != "" }
	for _, key := range keys {
		switch kind, scope, _ := strings.Cut(key, "-"); {
		case !has(key), key == "skip-end-ips-in-cidr":
		case kind == "range" && (has("cidr-"+scope) || has("cidr-global")):
			im.note(o, "%s is left out, since kube-vip does not use it beside a cidr", key)
		case kind == "cidr" || kind == "range":
			p := pool{Name: scope, Addresses: strings.Split(data[key], ","), AvoidBuggyIPs: true, Interface: cmp.Or(data["interface-"+scope], data["interface-global"]), from: o}
			if p.first = scope != "global"; p.first {
				p.Namespaces = []string{scope}
			}
			if strings.TrimSpace(data[key]) == "0.0.0.0/32" {
				p.Addresses, p.AvoidBuggyIPs, p.DHCP = nil, false, true
			} else if !isTrue(data["skip-end-ips-in-cidr"]) {
				p.Addresses = withEdges(p.Addresses)
			}
			im.pools = append(im.pools, p)
		case kind == "interface" && (scope == "global" || has("cidr-"+scope) || has("range-"+scope)):
		case strings.HasPrefix(key, "allow-share-"):
			if isTrue(data[key]) {
				im.note(o, "%s is not carried over; Services that share an address keep it, but a new one shares only if it asks to", key)
			}
		default:
			im.note(o, "%s is not carried over, since lbctl has nothing like it", key)
		}
	}
}

func isTrue(text string) bool {
	value, _ := strconv.ParseBool(text)
	return value
}

type podSpec struct {
	Containers []struct {
		Image         string
		Command, Args []string
		Env           []struct {
			Name, Value string
			From        any `yaml:"valueFrom"`
		}
	}
}

// flagName leaves out the values, which may have a password.
var flagName = regexp.MustCompile(` --[A-Za-z]+`)

// kubeVIPPod reads a Pod or a DaemonSet, if it runs kube-vip.
func (im *Importer) kubeVIPPod(o object) error {
	var spec struct {
		Own      podSpec `yaml:",inline"`
		Template struct{ Spec podSpec }
	}
	if err := o.Spec.Decode(&spec); err != nil {
		return err
	}
	for _, c := range slices.Concat(spec.Own.Containers, spec.Template.Spec.Containers) {
		if len(c.Command) > 0 {
			c.Args = slices.Concat(c.Command[1:], c.Args)
		}
		if strings.Contains(c.Image, "kube-vip") && slices.Contains(c.Args, "manager") {
			env := map[string]string{}
			for _, e := range c.Env {
				if env[e.Name] = e.Value; e.From != nil && e.Name == "bgp_peerpass" {
					env[e.Name] = "from a Secret"
				} else if e.From != nil && e.Name == "bgp_peers" {
					im.note("kube-vip", "bgp_peers is not carried over, since it comes from elsewhere; add the routers under bgp")
				}
			}
			if im.recognized = true; len(c.Args) > 1 {
				im.note("kube-vip", "its arguments are not carried over, only its environment:%s", strings.Join(flagName.FindAllString(" "+strings.Join(c.Args, " "), -1), ""))
			}
			im.kubeVIPSettings(env, im.kubeVIPPeers(o, env))
		}
	}
	return nil
}

// kubeVIPPeers adds those of a pod, and returns how it announces.
func (im *Importer) kubeVIPPeers(o object, env map[string]string) model.Announce {
	if !isTrue(env["bgp_enable"]) {
		return model.Layer2
	}
	number := func(text string, otherwise uint32) uint32 {
		n, _ := strconv.ParseUint(text, 10, 32)
		return cmp.Or(uint32(n), otherwise)
	}
	const defaultASN = 65000
	base := peer{LocalASN: number(env["bgp_as"], defaultASN), from: o}
	base.HoldTime, base.KeepaliveTime = fmt.Sprint(number(env["bgp_hold_time"], 30), "s"), fmt.Sprint(number(env["bgp_keepalive_interval"], 10), "s")
	add := func(address, asn, password, multihop, port string) {
		p := base
		p.Name, p.Address, p.ASN, p.Multihop, p.Port = address, address, number(asn, defaultASN), isTrue(multihop), int(number(port, 0))
		if !slices.ContainsFunc(im.peers, func(q peer) bool { return q.Name == address }) { // Each node's pod lists them.
			im.addPeer(p, password != "", "")
		}
	}
	if env["bgp_peers"] == "" && env["bgp_peeraddress"] != "" {
		add(env["bgp_peeraddress"], env["bgp_peeras"], env["bgp_peerpass"], env["bgp_multihop"], "")
	}
	for text := range strings.FieldsFuncSeq(env["bgp_peers"], func(r rune) bool { return r == ',' }) {
		address, rest, _ := strings.Cut(strings.TrimSpace(text), ":")
		if inBrackets, ipv6 := strings.CutPrefix(strings.TrimSpace(text), "["); ipv6 {
			address, rest, _ = strings.Cut(inBrackets, "]:")
		}
		fields := append(strings.Split(rest, ":"), "", "", "")
		add(address, fields[0], fields[1], fields[2], fields[3])
	}
	for _, name := range []string{"bgp_routerid", "bgp_routerinterface", "bgp_sourceip", "bgp_sourceif"} {
		if env[name] != "" {
			im.note("kube-vip", "%s is not carried over, since it differs between nodes; lbctl uses each node's address, or a peer's routerID and sourceAddress", name)
		}
	}
	if isTrue(env["vip_arp"]) {
		return model.ByBoth
	}
	return model.ByBGP
}

func (im *Importer) kubeVIPSettings(env map[string]string, announce model.Announce) {
	if isTrue(env["svc_enable"]) {
		im.serviceAnnounce = announce
	}
	link := env["vip_interface"]
	if !isTrue(env["vip_arp"]) { // It is then the loopback, or a tunnel.
		link = ""
	}
	for _, name := range []string{"vip_routingtable", "vip_wireguard", "vip_ddns", "enableUPNP"} {
		if isTrue(env[name]) {
			im.note("kube-vip", "%s is not carried over; lbctl announces fixed addresses, in layer 2 or by BGP", name)
		}
	}
	if serviceLink := cmp.Or(env["vip_servicesinterface"], link); isTrue(env["svc_enable"]) && serviceLink != "" && !slices.Contains(im.serviceLinks, serviceLink) {
		im.serviceLinks = append(im.serviceLinks, serviceLink)
	}
	if !isTrue(env["cp_enable"]) {
		return
	}
	for text := range strings.SplitSeq(cmp.Or(env["address"], env["vip_address"]), ",") {
		addr, err := netip.ParseAddr(strings.TrimSpace(text))
		if err != nil {
			im.note("kube-vip", "the control plane's VIP %q is left out, since it is no IP address; add its address under vips", text)
			continue
		}
		if i := slices.IndexFunc(im.vips, func(v vip) bool { return v.Address == addr.String() }); i < 0 {
			im.vips = append(im.vips, vip{addr.String(), link, announce})
		} else if im.vips[i].Interface != link { // Each node has its own name for the link, so let lbctl choose.
			im.vips[i].Interface = ""
		}
		im.note("VIP "+addr.String(), "the control plane's VIP is for its nodes alone, so a ConfigMap leaves it out; "+
			"put it in the static Pod of docs/control-plane.md, and start that before you stop kube-vip")
	}
}
