package control

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"
)

// The agent's HTTP port has no authentication, so a command from afar does not come by it. The sender
// writes a Request into a ConfigMap, which takes a right in the cluster, and sends the agent only its key.

// Request is one entry of such a ConfigMap.
type Request struct {
	// Node is empty if it is for all.
	Node    string  `json:"node,omitempty"`
	Command Command `json:"command"`
	Input   []byte  `json:"input,omitempty"`
	// Expires matters for one that its sender has failed to remove.
	Expires time.Time `json:"expires,omitzero"`
}

// ConfigMap names the one for a command. Those that change nothing have their own, so that the right to it can be given alone.
func (c Command) ConfigMap() string {
	if c == Status || c == Plan || c == Checkup || c == Loaded {
		return "lbctl-queries"
	}
	return "lbctl-commands"
}

// RemotePattern is the route of Remote.
const RemotePattern = "POST /requests/{command}/{key}"

// Remote carries out the Request that a key names. read returns a ConfigMap's data, past every cache.
func Remote(node string, commands http.Handler, read func(ctx context.Context, name string) (map[string]string, error)) http.Handler {
	var reading sync.Mutex // Anyone can call this, and must not be able to flood the API server.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		command := Command(r.PathValue("command"))
		reading.Lock()
		data, err := read(r.Context(), command.ConfigMap())
		reading.Unlock()
		if err != nil {
			http.Error(w, fmt.Sprintf("the agent cannot read the request (%v); apply the RBAC in deploy/lbctl.yaml", err), http.StatusServiceUnavailable)
			return
		}
		var request Request
		if json.Unmarshal([]byte(data[r.PathValue("key")]), &request) != nil || request.Command != command || request.Node != "" && request.Node != node ||
			!request.Expires.IsZero() && time.Now().After(request.Expires) {
			http.Error(w, "there is no such request for this node, or by its clock that has expired", http.StatusGone)
			return
		}
		r = r.Clone(r.Context())
		r.URL, r.Body = &url.URL{Path: "/" + string(command)}, io.NopCloser(bytes.NewReader(request.Input))
		commands.ServeHTTP(w, r)
	})
}
