package control

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyWhatIsInTheRightConfigMapIsCarriedOut(t *testing.T) {
	stored := map[string]map[string]string{
		"lbctl-commands": {"ours": `{"node": "a", "command": "drain"}`, "theirs": `{"node": "b", "command": "drain"}`},
		"lbctl-queries":  {"plan": `{"command": "plan", "input": "dGV4dA=="}`, "smuggled": `{"command": "drain"}`},
	}
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		input, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "%s %s", r.URL.Path, input)
	})
	mux := http.NewServeMux()
	mux.Handle(RemotePattern, Remote("a", echo, func(_ context.Context, name string) (map[string]string, error) { return stored[name], nil }))
	const refused = "there is no such request for this node, or by its clock that has expired\n"
	for path, want := range map[string]string{
		"drain/ours": "/drain ", "plan/plan": "/plan text",
		"drain/theirs": refused, "drain/guess": refused, "undrain/ours": refused, "drain/smuggled": refused, "plan/smuggled": refused,
	} {
		w := httptest.NewRecorder()
		if mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/requests/"+path, strings.NewReader("the caller's"))); w.Body.String() != want {
			t.Errorf("%s: got %q, want %q", path, w.Body, want)
		}
	}
}
