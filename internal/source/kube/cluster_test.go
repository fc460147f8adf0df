package kube

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

var own, web = model.Name{Namespace: "lbctl-system", Name: "lbctl"}, model.Name{Namespace: "default", Name: "web"}

func TestMain(m *testing.M) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	utilruntime.ErrorHandlers = nil // One of them sleeps by the real clock.
	os.Exit(m.Run())
}

// rig is a Cluster that follows a server, on synctest's clock.
type rig struct {
	*Cluster
	*server
	t           *testing.T
	synced      atomic.Pointer[informers.Cache]
	unavailable atomic.Bool
	// backend is what a consumer that reads the cache on each change has for web.
	backend atomic.Value
}

func follow(t *testing.T, o Options, denied ...string) *rig {
	t.Helper()
	r := &rig{t: t, server: &server{denied: denied, daemonSet: "{}", watches: map[string][]*io.PipeWriter{}}}
	o.Logger, o.Pod, o.DaemonSet, o.Watch.ConfigMaps = slog.New(slog.DiscardHandler), own, own, []model.Name{own}
	o.Problems = problem.NewBoard(o.Logger)
	var err error
	if r.Cluster, err = New(&rest.Config{Host: "http://api.invalid", WrapTransport: func(http.RoundTripper) http.RoundTripper { return r.server }}, o); err != nil {
		t.Fatal(err)
	}
	read := func(informers.Key) {
		if cache := r.synced.Load(); cache != nil {
			r.backend.Store(cache.Slices(web)[0].Endpoints[0].Address.String())
		}
	}
	go r.Follow(t.Context(), Consumer{Changed: read, Unavailable: func() { r.unavailable.Store(true) }, Synced: func(id string, cache *informers.Cache) {
		if id != "the-cluster" {
			t.Errorf("the cluster's ID is %q", id)
		}
		r.synced.Store(cache)
		read(informers.Key{})
	}})
	return r
}

// expect lets two minutes pass, and checks the contact and the problems.
func (r *rig) expect(inTouch bool, problems ...string) {
	r.t.Helper()
	time.Sleep(2 * time.Minute)
	synctest.Wait()
	var got []string
	for _, p := range r.Problems.List() {
		if got = append(got, fmt.Sprint(p.Code, " ", p.Subject)); p.Code == problem.AccessDenied && !strings.Contains(p.Message, "deploy/lbctl.yaml") {
			r.t.Errorf("%v names no cure", p)
		}
	}
	if fmt.Sprint(got) != fmt.Sprint(problems) || r.InTouch() != inTouch {
		r.t.Fatalf("in touch: %v, with %q; want %v, with %q", r.InTouch(), got, inTouch, problems)
	}
}

func TestAMissingRightIsNamedAndLaterPickedUp(t *testing.T) {
	for subject, denied := range map[string][]string{
		"endpointslices.discovery.k8s.io": {"endpointslices", "endpoints"},
		"services":                        {"services"},
		"nodes":                           {"watch nodes"},
		"configmaps lbctl-system/lbctl":   {"configmaps"},
		"namespaces kube-system":          {"namespaces"},
		"pods lbctl-system/lbctl":         {"pods"},
	} {
		t.Run(subject, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := follow(t, Options{}, denied...)
				if r.expect(false, "AccessDenied "+subject); !r.unavailable.Load() {
					t.Error("the last good state is not served meanwhile")
				}
				r.deny("endpoints")
				r.expect(true)
				if nodes := r.synced.Load().Nodes(); r.backend.Load() != "10.0.0.2" || !nodes[0].Selected || nodes[1].Selected {
					t.Errorf("it has the backend %v and the nodes %v", r.backend.Load(), nodes)
				}
			})
		})
	}
}

func TestEndpointsStandInUntilSlicesAreGranted(t *testing.T) {
	for oldAccount, problems := range map[bool][]string{true: nil, false: {"AccessDenied endpointslices.discovery.k8s.io", "AccessDenied nodes"}} {
		synctest.Test(t, func(t *testing.T) {
			r := follow(t, Options{OldAccount: oldAccount, Watch: informers.Options{NodesOptional: true}}, "endpointslices", "nodes")
			r.expect(true, problems...)
			cache := r.synced.Load()
			if !cache.FromEndpoints() || r.backend.Load() != "10.0.0.1" || len(cache.Nodes()) != 0 {
				t.Errorf("before the grant: %v and %v", r.backend.Load(), cache.Nodes())
			}
			r.deny()
			if r.expect(true); cache.FromEndpoints() || r.backend.Load() != "10.0.0.2" || len(cache.Nodes()) != 2 {
				t.Errorf("after the grant: %v and %v", r.backend.Load(), cache.Nodes())
			}
		})
	}
}

func TestAnOldAccountIsToldWhenEndpointsAreDeniedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := follow(t, Options{OldAccount: true}, "endpointslices", "endpoints")
		r.expect(false, "AccessDenied endpointslices.discovery.k8s.io")
		r.deny("endpointslices")
		r.expect(true)
	})
}

func TestACacheThatHasLostARightIsNotInTouch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := follow(t, Options{OldAccount: true})
		r.expect(true)
		r.deny("endpointslices")
		r.expireWatches("endpointslices")
		r.expect(false, "AccessDenied endpointslices.discovery.k8s.io")
		r.deny()
		r.expect(true)
	})
}

func TestAnOutageIsOneProblem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := follow(t, Options{})
		r.expect(true)
		r.fail(http.StatusServiceUnavailable)
		if r.expect(false, "APIUnreachable http://api.invalid"); r.UID(informers.Key{Kind: informers.KindService, Name: web}) != "" {
			t.Error("it offers an object for Events")
		}
		r.fail(0)
		r.expect(true)
	})
}

func TestFindNodeWaitsForTheRight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := follow(t, Options{}, "pods")
		time.AfterFunc(time.Minute, func() { r.deny() })
		if node, found := r.FindNode(t.Context()); node != "a" || !found {
			t.Errorf("got %q, %v", node, found)
		}
	})
}

func TestOnlyEvidenceCountsAsAnUninstall(t *testing.T) {
	const deleting = `{"metadata": {"deletionTimestamp": "2000-01-01T00:00:00Z"}}`
	onlyGet := []string{"watch daemonsets"}
	for name, c := range map[string]struct {
		denied []string
		then   func(*rig)
		want   bool
	}{
		"a restart":                 {nil, func(*rig) {}, false},
		"a 403":                     {nil, func(r *rig) { r.deny("daemonsets") }, false},
		"a 401":                     {nil, func(r *rig) { r.fail(http.StatusUnauthorized) }, false},
		"an outage":                 {nil, func(r *rig) { r.fail(http.StatusServiceUnavailable) }, false},
		"deleted":                   {nil, func(r *rig) { r.setDaemonSet("DELETED", "") }, true},
		"deleted after the account": {nil, func(r *rig) { r.fail(http.StatusUnauthorized); r.setDaemonSet("DELETED", "") }, true},
		"deleting after the rights": {nil, func(r *rig) { r.deny("daemonsets"); r.setDaemonSet("MODIFIED", deleting) }, true},
		"deleted and made anew":     {nil, func(r *rig) { r.deny("daemonsets"); r.setDaemonSet("DELETED", ""); r.setDaemonSet("ADDED", "{}") }, false},
		"its Pods are orphaned": {nil, func(r *rig) {
			r.setDaemonSet("MODIFIED", `{"metadata": {"deletionTimestamp": "2000-01-01T00:00:00Z", "finalizers": ["orphan"]}}`)
			r.setDaemonSet("DELETED", "")
		}, false},
		"replaced a moment later": {nil, func(r *rig) {
			r.setDaemonSet("DELETED", "")
			time.AfterFunc(replaceTime/2, func() { r.setDaemonSet("ADDED", "{}") })
		}, false},
		"it selects other nodes": {nil, func(r *rig) {
			r.setDaemonSet("MODIFIED", `{"spec": {"template": {"spec": {"nodeSelector": {"role": "edge"}}}}}`)
		}, true},
		"only get, deleted":           {onlyGet, func(r *rig) { r.setDaemonSet("DELETED", "") }, true},
		"only get, deleting":          {onlyGet, func(r *rig) { r.setDaemonSet("MODIFIED", deleting) }, true},
		"only get, and then not that": {onlyGet, func(r *rig) { r.deny("daemonsets") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := follow(t, Options{}, c.denied...)
				r.expect(true)
				c.then(r)
				if synctest.Wait(); r.Leaves(t.Context(), model.Node{Name: "a", Labels: map[string]string{"role": "lb"}}) != c.want {
					t.Errorf("want %v", c.want)
				}
			})
		})
	}
}

func TestNoRightOnTheDaemonSetIsAProblem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := follow(t, Options{}, "daemonsets")
		r.expect(true, "AccessDenied daemonsets.apps lbctl-system/lbctl")
		r.deny()
		r.expect(true)
	})
}
