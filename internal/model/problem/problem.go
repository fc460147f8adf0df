// Package problem keeps the list of what is wrong right now, so that each
// fault is logged once when it appears and once when it clears.
package problem

import (
	"cmp"
	"fmt"
	"slices"
)

// Code is the stable name of a kind of problem. docs/troubleshooting.md lists them.
type Code string

// The codes.
const (
	BadConfig          Code = "BadConfig"
	SourceUnreadable   Code = "SourceUnreadable"
	ConfigClash        Code = "ConfigClash"
	AddressRefused     Code = "AddressRefused"
	ServiceMissing     Code = "ServiceMissing"
	PortClash          Code = "PortClash"
	NoBackends         Code = "NoBackends"
	NoCommonNode       Code = "NoCommonNode"
	LeaseFailed        Code = "LeaseFailed"
	NodeDead           Code = "NodeDead"
	CheckFailing       Code = "CheckFailing"
	ReachedByNAT       Code = "ReachedByNAT"
	StrictRPFilter     Code = "StrictRPFilter"
	ApplyFailed        Code = "ApplyFailed"
	LinkMissing        Code = "LinkMissing"
	AddressInUse       Code = "AddressInUse"
	ProbeFailed        Code = "ProbeFailed"
	VRIDClash          Code = "VRIDClash"
	PredecessorActive  Code = "PredecessorActive"
	NotSelected        Code = "NotSelected"
	SettingsDiffer     Code = "SettingsDiffer"
	BadHeartbeat       Code = "BadHeartbeat"
	APIUnreachable     Code = "APIUnreachable"
	AccessDenied       Code = "AccessDenied"
	NotReady           Code = "NotReady"
	AllocationFailed   Code = "AllocationFailed"
	KubeProxyConflict  Code = "KubeProxyConflict"
	StateUnusable      Code = "StateUnusable"
	AdvertsMissing     Code = "AdvertsMissing"
	HeartbeatsMissing  Code = "HeartbeatsMissing"
	VIPIsNodeAddress   Code = "VIPIsNodeAddress"
	NoPrivilege        Code = "NoPrivilege"
	ProgramMissing     Code = "ProgramMissing"
	ModuleMissing      Code = "ModuleMissing"
	SysctlWrong        Code = "SysctlWrong"
	ConntrackFull      Code = "ConntrackFull"
	IPTablesMismatch   Code = "IPTablesMismatch"
	FirewalldBlocks    Code = "FirewalldBlocks"
	NoHolder           Code = "NoHolder"
	TwoHolders         Code = "TwoHolders"
	AgentUnreachable   Code = "AgentUnreachable"
	NotServed          Code = "NotServed"
	NodeUnhealthy      Code = "NodeUnhealthy"
	PodsUnreachable    Code = "PodsUnreachable"
	PolicyBypassed     Code = "PolicyBypassed"
	HostRouting        Code = "HostRouting"
	KubeRouterConflict Code = "KubeRouterConflict"
	StatusContested    Code = "StatusContested"
	InotifyExhausted   Code = "InotifyExhausted"
	BackendFailing     Code = "BackendFailing"
	PortMismatch       Code = "PortMismatch"
	OffSubnet          Code = "OffSubnet"
	NoPool             Code = "NoPool"
	BackendRefused     Code = "BackendRefused"
	PortBusy           Code = "PortBusy"
	LookupsOff         Code = "LookupsOff"
	BadPeer            Code = "BadPeer"
	BGPSessionDown     Code = "BGPSessionDown"
	NotAnnounced       Code = "NotAnnounced"
)

// Shared reports whether every agent is apt to see such a problem alike, so that one can speak for all.
func (c Code) Shared() bool {
	return slices.Contains([]Code{
		BadConfig, SourceUnreadable, ConfigClash, AddressRefused, ServiceMissing, PortClash, NoBackends, NoCommonNode, NodeDead, CheckFailing,
		ReachedByNAT, AddressInUse, VRIDClash, PredecessorActive, VIPIsNodeAddress, NoHolder, TwoHolders, AccessDenied, NodeUnhealthy, PortMismatch, OffSubnet,
		BackendRefused,
	}, c)
}

// settles reports whether such a problem shows for a moment in any healthy change, as when a Service comes before its endpoints.
func (c Code) settles() bool {
	return c == NoBackends || c == ServiceMissing || c == PortMismatch || c == ReachedByNAT
}

// Problem is one fault.
type Problem struct {
	Code Code `json:"code"`
	// Subject is what has the fault: a VIP, a port, a file, a node.
	Subject string `json:"subject"`
	// Message names the cause and the cure.
	Message string `json:"message"`
	// Service is the NAMESPACE/NAME of one that it concerns, if any.
	Service string `json:"service,omitempty"`
	// Vague means that it is a fault of the config which could hide any VIP.
	Vague bool `json:"vague,omitempty"`
	// Node is where it was seen, in a report on several.
	Node string `json:"node,omitempty"`
}

// New returns a Problem with a formatted message.
func New(code Code, subject any, format string, args ...any) Problem {
	return Problem{Code: code, Subject: fmt.Sprint(subject), Message: fmt.Sprintf(format, args...)}
}

// Compare orders problems by subject.
func Compare(x, y Problem) int {
	return cmp.Or(cmp.Compare(x.Subject, y.Subject), cmp.Compare(x.Code, y.Code), cmp.Compare(x.Message, y.Message))
}
