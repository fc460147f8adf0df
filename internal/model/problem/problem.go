// Package problem keeps the list of what is wrong right now, so that each
// fault is logged once when it appears and once when it clears.
package problem

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync"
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
	BadPeer            Code = "BadPeer"
	BGPSessionDown     Code = "BGPSessionDown"
	NotAnnounced       Code = "NotAnnounced"
)

// Shared reports whether every agent is apt to see such a problem alike, so that one can speak for all.
func (c Code) Shared() bool {
	return slices.Contains([]Code{
		BadConfig, SourceUnreadable, ConfigClash, AddressRefused, ServiceMissing, PortClash, NoBackends, NoCommonNode, NodeDead, CheckFailing,
		ReachedByNAT, AddressInUse, VRIDClash, PredecessorActive, VIPIsNodeAddress, NoHolder, TwoHolders, AccessDenied, NodeUnhealthy,
	}, c)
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

// Board holds the current problems. It is safe for concurrent use.
type Board struct {
	logger *slog.Logger

	mu      sync.Mutex
	byTopic map[string][]Problem
}

// NewBoard returns an empty Board that logs its changes.
func NewBoard(logger *slog.Logger) *Board {
	return &Board{logger: logger, byTopic: map[string][]Problem{}}
}

// Set replaces the problems under a topic, which the caller chooses and owns.
func (b *Board) Set(topic string, problems ...Problem) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.byTopic[topic]
	if slices.Equal(before, problems) {
		return
	}
	known := map[Problem]bool{}
	for _, p := range before {
		known[p] = true
	}
	// A problem whose wording changes has not cleared.
	lasting := map[Problem]bool{}
	for _, p := range problems {
		lasting[Problem{Code: p.Code, Subject: p.Subject}] = true
		if !known[p] {
			b.logger.Warn(p.Message, "code", p.Code, "subject", p.Subject)
		}
	}
	for _, p := range before {
		if key := (Problem{Code: p.Code, Subject: p.Subject}); !lasting[key] {
			lasting[key] = true
			b.logger.Info("problem cleared", "code", p.Code, "subject", p.Subject)
		}
	}
	if b.byTopic[topic] = slices.Clone(problems); len(problems) == 0 {
		delete(b.byTopic, topic)
	}
}

// Report sets the topic to one problem with err's text, or clears it if err is nil.
func (b *Board) Report(topic string, code Code, subject any, err error) {
	if err == nil {
		b.Set(topic)
	} else {
		b.Set(topic, New(code, subject, "%v", err))
	}
}

// List returns all current problems in a stable order.
func (b *Board) List() []Problem {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all []Problem
	for _, problems := range b.byTopic {
		all = append(all, problems...)
	}
	slices.SortFunc(all, Compare)
	return all
}
