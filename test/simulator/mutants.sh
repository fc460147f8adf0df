#!/usr/bin/env bash
# Shows that the simulator can fail:  mutants.sh [HISTORIES]
# It breaks one rule at a time, in a copy of its file, and lists the first seeds that catch it.
set -euo pipefail
cd "$(dirname "$0")/../.."
histories=${1:-20000}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
survivors=0

# mutant NAME FILE OLD NEW
mutant() {
	local file=$PWD/internal/$2 text seeds
	text=$(<"$file")
	[[ $text == *"$3"* ]] || { echo "$2 no longer has: $3" >&2; exit 1; }
	printf '%s\n' "${text/"$3"/"$4"}" >"$work/mutant.go"
	printf '{"Replace": {"%s": "%s"}}' "$file" "$work/mutant.go" >"$work/overlay.json"
	go test -c -vet=off -overlay "$work/overlay.json" -o "$work/simulator" ./test/simulator
	mapfile -t seeds < <("$work/simulator" -test.run TestHistories -histories "$histories" -enough 2 | sed -n 's/.*: seed \([0-9]*\):.*/\1/p')
	echo "$1: first caught by: ${seeds[*]:-none of $histories seeds}"
	[ ${#seeds[@]} -gt 0 ] || survivors=$((survivors + 1))
}

policy=announce/vrrp/policy
mutant "no penalty on the small side of a partition" $policy/penalty.go 'return p, Penalty' 'return p, 0'
mutant "no early penalty for a new master" $policy/penalty.go 'met, answered)' 'met, max(heard, answered))'
mutant "yielding to a peer that is not in the election" $policy/eligibility.go ' && peer.StateOf(link, id.VRID).Running()' ''
mutant "a stale node keeps a deleted group" $policy/eligibility.go '!stale.deleted(g.ID.VRID)' 'true'
mutant "VIPs are counted against a stale peer's" $policy/demotion.go 'peer.Revision.Equal(v.Self.Revision) ||' 'true ||'
mutant "VIPs are not counted at all" $policy/demotion.go 'wanted.mayLag > 0' 'false'
mutant "a mistyped key hides that a node is stale" source/list.go 'var kept []netip.Addr' 'var kept []netip.Addr; p.version = version'
mutant "a drained node does not yield" $policy/demotion.go 'in.Drained || in.Cordoned' 'false'
mutant "a node with no API server does not yield" $policy/demotion.go 'lasted(d.aloneSince, cutOffAfter, now)' 'false'
mutant "a VIP is announced that cannot be forwarded" controller/announce.go 'if v.ready {' 'if v.tried {'
mutant "a new address gets no lease" $policy/leases.go '(due || !h.Leased)' 'due && h.Leased'
mutant "a node with a symptom is not demoted" $policy/symptoms.go 'self.Demotion += model.Unhealthy' 'self.Demotion += 0'
mutant "an excluded node does not yield" $policy/config.go 't.avoided || vip.Avoided' 'false'
mutant "a route goes out before the node forwards" announce/bgp/decide.go 'case vip.Forwarding == model.Failed:' 'case false:'
mutant "a drained node keeps its routes" announce/bgp/decide.go 'case yields:' 'case yields && false:'
mutant "routes are left to a node with no session" announce/bgp/decide.go 'if heard &&' 'if (heard || true) &&'
exit $survivors
