package importer

import (
	"fmt"
	"strings"
	"testing"
)

const (
	metalLB = `
kind: Namespace
items: {a: b}
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: lan}
spec: {addresses: [192.0.2.241/28, 192.0.2.10 - 192.0.2.20], avoidBuggyIPs: true}
---
apiVersion: v1
kind: List
items:
- apiVersion: metallb.io/v1beta1
  kind: IPAddressPool
  metadata: {name: dmz, labels: {zone: dmz}}
  spec:
    addresses: [198.51.100.7/32]
    autoAssign: false
    serviceAllocation:
      priority: 5
      namespaces: [shop]
      serviceSelectors: [{matchExpressions: [{key: tier, operator: In, values: [a, b]}]}]
- apiVersion: metallb.io/v1beta1
  kind: L2Advertisement
  metadata: {name: dmz}
  spec: {ipAddressPoolSelectors: [{matchLabels: {zone: dmz}}], interfaces: [eth1], nodeSelectors: [{matchLabels: {zone: dmz}}],
    preferredNodeSelectors: [{weight: 1, preference: {matchLabels: {nic: slow}}}, {weight: 50, preference: {matchLabels: {nic: fast}}}]}
- {apiVersion: metallb.io/v1beta1, kind: Novelty, metadata: {name: router}}
`
	oldMetalLB = `
kind: ConfigMap
metadata: {name: config}
data:
  config: |
    address-pools:
    - {name: default, protocol: layer2, addresses: [192.0.2.0/30], auto-assign: false}
    - {name: twice, protocol: bgp, addresses: [192.0.2.3/32]}
`
	metalLBWithBGP = `
{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: routed}, spec: {addresses: [203.0.113.0/30]}}
---
{apiVersion: metallb.io/v1beta1, kind: L2Advertisement, metadata: {name: all}}
---
apiVersion: metallb.io/v1beta1
kind: BGPAdvertisement
metadata: {name: public}
spec: {aggregationLength: 30, aggregationLengthV6: 128, localPref: 50, communities: [vpn, "large:1:2:3"], peers: [tor, retired]}
---
{apiVersion: metallb.io/v1beta1, kind: Community, metadata: {name: c}, spec: {communities: [{name: vpn, value: "1234:1"}]}}
---
{apiVersion: metallb.io/v1beta1, kind: BFDProfile, metadata: {name: fast}, spec: {receiveInterval: 50, echoMode: true, passiveMode: false}}
---
apiVersion: metallb.io/v1beta2
kind: BGPPeer
metadata: {name: tor}
spec: {myASN: 64500, peerASN: 64501, peerAddress: 192.0.2.254, holdTime: 1m30s, keepaliveTime: 0s, password: hush, bfdProfile: fast, nodeSelectors: [{matchLabels: {rack: a}}]}
---
{apiVersion: metallb.io/v1beta2, kind: BGPPeer, metadata: {name: spine}, spec: {myASN: 64500, dynamicASN: external, interface: eth1, disableMP: false}}
`
	oldMetalLBWithBGP = `
kind: ConfigMap
data:
  config: |
    peers: [{peer-address: 192.0.2.254, peer-asn: 2, my-asn: 1, node-selectors: [{match-labels: {rack: a}}]}]
    bgp-communities: {quiet: "65535:65282"}
    address-pools: [{name: a, protocol: bgp, addresses: [203.0.113.1/32], bgp-advertisements: [{localpref: 9, communities: [quiet]}]}]
`
	kubeVIPWithBGP = `
kind: Pod
spec:
  containers:
  - image: kube-vip
    command: [/kube-vip, manager, --peerPass, hush]
    env: [{name: cp_enable, value: "true"}, {name: address, value: 203.0.113.5}, {name: bgp_enable, value: "true"}, {name: bgp_as, value: "1"},
      {name: bgp_peers, value: "192.0.2.254:2::false,[2001:db8::fe]:3:hush:true"}]
`
	kubeVIP = `{"kind": "ConfigMapList", "apiVersion": "v1", "items": [{"metadata": {"name": "kubevip"},
	"data": {"range-global": "192.0.2.30-192.0.2.40,192.0.2.50-192.0.2.60", "cidr-shop": "192.0.2.220/29", "search-order": "desc"}}]}
---
kind: Pod
spec:
  containers:
  - image: example.com/kube-vip:v1
    args: [manager]
    env: [{name: cp_enable, value: "true"}, {name: svc_enable, value: true}, {name: vip_arp, value: "true"}, {name: address, value: 192.0.2.5}, {name: vip_interface, value: ens3}]
---
kind: Service
metadata: {name: web, annotations: {kube-vip.io/loadbalancerIPs: "192.0.2.99,2001:db8::9"}}
spec: {type: LoadBalancer, loadBalancerClass: theirs}
---
kind: Service
metadata: {name: stray, creationTimestamp: 2020-01-01T00:00:00Z}
spec: {type: LoadBalancer, loadBalancerIP: 192.0.2.217, ports: [{port: 80, targetPort: web}]}
status: {loadBalancer: {ingress: [ip: 192.0.2.217]}}
---
kind: Service
metadata: {name: leased}
spec: {type: LoadBalancer, loadBalancerIP: 0.0.0.0}
status: {loadBalancer: {ingress: [ip: 192.0.2.77]}}
`
)

func TestImport(t *testing.T) {
	for input, want := range map[string][]string{
		metalLB: {
			"pools: - name: dmz addresses: [198.51.100.7/32] onRequest: true priority: 5 namespaces: [shop] serviceSelectors: - tier in (a,b) shareAcrossNamespaces: true interface: eth1 " +
				"nodeSelectors: - zone=dmz preferredNodeSelectors: - nic=fast failBack: true " +
				"- name: lan addresses: [192.0.2.240-192.0.2.255, 192.0.2.10 - 192.0.2.20] avoidBuggyIPs: true shareAcrossNamespaces: true",
			"f, line 28: Novelty router: not carried over", "IPAddressPool lan: no L2Advertisement", "IPAddressPool dmz: of its preferredNodeSelectors",
		},
		oldMetalLB: {
			"pools: - name: default addresses: [192.0.2.0-192.0.2.3] onRequest: true shareAcrossNamespaces: true",
			"pool twice is left out: 192.0.2.3-192.0.2.3 overlaps",
		},
		metalLBWithBGP: {
			"bgp: peers: - name: tor address: 192.0.2.254 asn: 64501 localASN: 64500 holdTime: 1m30s passwordFile: /etc/lbctl/secrets/bgp-password-1/password " +
				"bfd: receiveInterval: 50ms transmitInterval: 300ms multiplier: 3 nodeSelectors: - rack=a - name: spine interface: eth1 asn: external localASN: 64500 " +
				"advertisements: - name: public peers: [tor] communities: [\"1234:1\", 'large:1:2:3'] localPreference: 50 aggregationLength: 30 " +
				"pools: - name: routed addresses: [203.0.113.0-203.0.113.3] shareAcrossNamespaces: true announce: both advertisements: [public]",
			"BFDProfile fast: echoMode is not", "BGPPeer tor: put its password", "only [tor] are among",
		},
		oldMetalLBWithBGP: {
			"bgp: peers: - name: peer1 address: 192.0.2.254 asn: 2 localASN: 1 nodeSelectors: - rack=a advertisements: - name: a-1 communities: ['65535:65282'] localPreference: 9 " +
				"pools: - name: a addresses: [203.0.113.1/32] shareAcrossNamespaces: true announce: bgp advertisements: [a-1]",
		},
		kubeVIPWithBGP: {
			"bgp: peers: - name: 192.0.2.254 address: 192.0.2.254 asn: 2 localASN: 1 holdTime: 30s keepaliveTime: 10s - name: 2001:db8::fe address: 2001:db8::fe asn: 3 localASN: 1 " +
				"multihop: true holdTime: 30s keepaliveTime: 10s passwordFile: /etc/lbctl/secrets/bgp-password-2/password vips: - address: 203.0.113.5 announce: bgp",
			"only its environment: --peerPass", "put its password", "the control plane's",
		},
		kubeVIP: {
			"pools: - name: shop addresses: [192.0.2.216-192.0.2.223] avoidBuggyIPs: true namespaces: [shop] shareAcrossNamespaces: true interface: ens3 " +
				"- name: global addresses: [192.0.2.30-192.0.2.40, 192.0.2.50-192.0.2.60] avoidBuggyIPs: true shareAcrossNamespaces: true interface: ens3 " +
				"- name: requested addresses: [192.0.2.99, '2001:db8::9'] onRequest: true shareAcrossNamespaces: true interface: ens3 " +
				"- name: dhcp dhcp: true onRequest: true shareAcrossNamespaces: true interface: ens3 vips: - address: 192.0.2.5 interface: ens3",
			"search-order is not", "VIP 192.0.2.5: the control plane's", "--also-class=theirs", "stray: it will have NoPool", "stray: it will lose 192.0.2.217",
		},
	} {
		for _, text := range []string{input, "\ufeff" + strings.ReplaceAll(input, "\n", "\r\n")} {
			var im Importer
			if err := im.Read("f", []byte(text)); err != nil || !im.Recognized() {
				t.Fatalf("%v, from %s", err, text)
			}
			out, err := im.Config(false)
			if got := strings.Join(strings.Fields(string(out)), " "); got != want[0] || err != nil || len(im.Notes) != len(want)-1 || im.Incomplete != (input == oldMetalLB || input == kubeVIP) {
				t.Fatalf("got %s\nwant %s\nwith %v and the notes %q", got, want[0], err, im.Notes)
			}
			for i, note := range im.Notes {
				if !strings.Contains(note, want[i+1]) || strings.Contains(note, "hush") {
					t.Errorf("got the note %q, want %q", note, want[i+1])
				}
			}
		}
	}
}

func TestBadInputNamesItsPlace(t *testing.T) {
	for input, want := range map[string]string{
		"a: b\nc: {{ .Values }}: d\n": "f: yaml: line 2",
		"\napiVersion: metallb.io/v1beta1\nkind: IPAddressPool\nspec: {autoAssign: maybe}": "f, line 2: yaml: unmarshal errors: line 4",
		"kind: Secret\n---\njust text": "found nothing to import",
	} {
		var im Importer
		err := im.Read("f", []byte(input))
		if err == nil {
			_, err = im.Config(false)
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gave %v, want %q", input, err, want)
		}
	}
}
