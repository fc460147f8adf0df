package kube

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
)

// server is an API server in memory. Like the real one, it checks a watch's rights only at its start.
type server struct {
	mu sync.Mutex
	// denied has "VERB RESOURCE", or "RESOURCE" for all verbs.
	denied []string
	// status, if set, answers every request.
	status    int
	daemonSet string // its JSON, or empty once it is deleted
	watches   map[string][]*io.PipeWriter
}

var lists = map[string]string{
	"services":   `"v1", "kind": "ServiceList", "items": [{"metadata": {"namespace": "default", "name": "web", "uid": "1"}}]`,
	"nodes":      `"v1", "kind": "NodeList", "items": [{"metadata": {"name": "a", "labels": {"role": "lb"}}}, {"metadata": {"name": "b"}}]`,
	"configmaps": `"v1", "kind": "ConfigMapList", "items": []`,
	"endpoints":  `"v1", "kind": "EndpointsList", "items": [{"metadata": {"namespace": "default", "name": "web"}, "subsets": [{"addresses": [{"ip": "10.0.0.1"}]}]}]`,
	"endpointslices": `"discovery.k8s.io/v1", "kind": "EndpointSliceList", "items": [{"endpoints": [{"addresses": ["10.0.0.2"]}],
		"metadata": {"namespace": "default", "name": "web-1", "labels": {"kubernetes.io/service-name": "web"}}}]`,
}

func (s *server) deny(rights ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.denied = rights
}

func (s *server) fail(status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status = status
}

// setDaemonSet changes it, and tells its watches.
func (s *server) setDaemonSet(event, object string) {
	s.mu.Lock()
	s.daemonSet = object
	watches := s.watches["daemonsets"]
	s.mu.Unlock()
	for _, w := range watches {
		_, _ = fmt.Fprintf(w, `{"type": %q, "object": %s}`, event, cmp.Or(object, "{}")) // it may have ended
	}
}

// expireWatches ends them with an error that calls for a new list.
func (s *server) expireWatches(resource string) {
	s.mu.Lock()
	watches := s.watches[resource]
	s.mu.Unlock()
	for _, w := range watches {
		_, _ = io.WriteString(w, `{"type": "ERROR", "object": {"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}}`)
		_ = w.Close()
	}
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	path := strings.Split(r.URL.Path, "/")
	verb, resource := "list", path[len(path)-1]
	if r.URL.Query().Has("watch") {
		verb = "watch"
	} else if lists[resource] == "" {
		verb, resource = "get", path[len(path)-2]
	}
	answer := func(status int, body string) (*http.Response, error) {
		w := httptest.NewRecorder()
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, err := w.WriteString(body)
		return w.Result(), err
	}
	switch {
	case s.status != 0:
		return answer(s.status, "")
	case slices.Contains(s.denied, resource) || slices.Contains(s.denied, verb+" "+resource):
		return answer(http.StatusForbidden, "")
	case r.URL.Query().Has("sendInitialEvents"): // as a server that cannot stream a list
		return answer(http.StatusUnprocessableEntity, "")
	case verb == "watch":
		response, err := answer(http.StatusOK, "")
		events, w := io.Pipe()
		context.AfterFunc(r.Context(), func() { _ = w.Close() })
		response.Body, s.watches[resource] = events, append(s.watches[resource], w)
		return response, err
	case verb == "list":
		return answer(http.StatusOK, `{"metadata": {"resourceVersion": "1"}, "apiVersion": `+lists[resource]+`}`)
	case resource == "namespaces":
		return answer(http.StatusOK, `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"uid": "the-cluster"}}`)
	case resource == "pods":
		return answer(http.StatusOK, `{"apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": "a", "nodeSelector": {"role": "lb"}}}`)
	case resource == "daemonsets" && s.daemonSet == "":
		return answer(http.StatusNotFound, "")
	case resource == "daemonsets":
		return answer(http.StatusOK, s.daemonSet)
	}
	return answer(http.StatusOK, "ok")
}
