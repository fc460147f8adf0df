package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

func (w *walk) forwarding(v status.VIP, p status.Port, firewalld bool) Chain {
	const wait = "lbctl repairs that within seconds; if it comes back, find what removes it"
	driver := map[bool]string{false: "IPVS", true: "HAProxy"}[p.Proxied]
	if !p.Present {
		return w.fail(driver, "no entry on "+v.SeenFrom, wait, problem.KubeProxyConflict, problem.ApplyFailed)
	}
	w.add(driver, "ok", "on %s: method %s, scheduler %s, %d open connections", v.SeenFrom, p.Method, p.Scheduler, p.Active)

	switch rules := slices.IndexFunc(w.problems, func(p problem.Problem) bool { return p.Subject == "iptables" }); {
	case rules >= 0:
		w.problems = w.problems[rules:]
		return w.fail("rules", "they cannot be kept", "", problem.ApplyFailed)
	case w.find(problem.SysctlWrong, problem.ConntrackFull) != nil:
		return w.fail("rules", "a setting of the kernel is in the way", "", problem.SysctlWrong, problem.ConntrackFull)
	case !p.Open:
		return w.fail("rules", "the port is closed", wait, problem.ApplyFailed)
	case p.Restricted && len(p.SourceRanges) == 0:
		return w.fail("rules", "no source range is of its family", "add one, or remove them all", problem.NotServed)
	case p.Restricted:
		w.add("rules", "ok", "open to %v only", p.SourceRanges)
	default:
		w.add("rules", "ok", "open to all")
	}

	if firewalld {
		w.add("rules", "skipped", "firewalld runs there, and must allow %d/%s too", p.Port, strings.ToLower(p.Protocol))
	}

	if p.Fragile == "" {
		w.add("failover", "ok", "open connections would survive one, if their pod does")
	} else {
		w.add("failover", "out", "open connections would not survive one: %s", p.Fragile)
	}
	return w.backends(v, p, driver)
}

func (w *walk) backends(v status.VIP, p status.Port, driver string) Chain {
	var failures []problem.Problem
	serving, checked, allAnswer := false, false, true
	for _, b := range p.Backends {
		state, detail := "out", strings.Join(strings.Fields(fmt.Sprint(b.Address, when(" on ", b.Node), when(" for ", b.Route), ": ", b.Reason)), " ")
		switch {
		case b.Draining:
			detail += fmt.Sprintf(", with %d open connections", b.Active)
		case b.InUse && !b.Present:
			detail += ", but " + driver + " lacks it"
		case b.InUse && b.Reason != "ready":
			state, detail = "ok", detail+", but there is no better"
		case b.InUse && b.Tunnelled:
			state, detail = "ok", detail+", by a tunnel to its node"
		case b.InUse && b.Direct:
			state, detail = "ok", detail+", routed directly"
		case b.InUse:
			state = "ok"
		}
		serving = serving || state == "ok" && (b.Reason == "ready" || b.Reason == "it is terminating")
		if failure, fails := status.BackendProblem(v.Address, p, b, v.SeenFrom); fails {
			state, failures = "out", append(failures, failure)
		} else if b.Tried == status.Silent && state == "ok" { // A policy may admit only the clients.
			state = "skipped"
		}
		if b.InUse {
			detail, allAnswer = detail+"; "+trials[b.Tried], allAnswer && b.Tried == status.Answers
		}
		checked = checked || b.Reason == "it fails its check"
		w.add("backend", state, "%s", detail)
	}
	switch {
	case !serving && checked:
		return w.fail("backend", "none passes its check", "see lbctl status for their answers, and correct the check or the backends", problem.CheckFailing)
	case !serving || w.find(problem.NoBackends) != nil:
		return w.fail("backend", "none is healthy"+map[bool]string{true: " for one of its routes"}[serving], "see why each is out", problem.ApplyFailed, problem.BackendRefused, problem.PortMismatch, problem.NoBackends)
	case len(failures) > 0 || w.find(problem.BackendFailing) != nil && !allAnswer:
		w.problems = append(failures, w.problems...)
		return w.fail("backend", "some that are in use fail their clients", "", problem.BackendFailing)
	case allAnswer && p.Tried != "" && p.Tried != status.Answers:
		return w.fail("port", "all backends answer "+v.SeenFrom+", and the VIP does not", "see lbctl doctor there", problem.NotServed)
	case p.Tried == status.Answers:
		w.add("port", "ok", "the VIP answers %s", v.SeenFrom)
	default:
		w.add("port", "skipped", "the VIP itself: %s", trials[p.Tried])
	}
	return w.Chain
}

var trials = map[status.Trial]string{"": "not tried", status.Answers: "it answers", status.Refuses: "it refuses", status.Silent: "it does not answer this node"}

func when(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}
