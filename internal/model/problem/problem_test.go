package problem

import (
	"errors"
	"log/slog"
	"regexp"
	"strings"
	"testing"
)

func TestEachChangeIsLoggedOnce(t *testing.T) {
	var out strings.Builder
	b := NewBoard(slog.New(slog.NewTextHandler(&out, nil)))
	for _, err := range []error{nil, errors.New("first"), errors.New("first"), errors.New("reworded"), nil, nil} {
		if b.Report("topic", ApplyFailed, "x", err); len(b.List()) > 1 || (len(b.List()) == 1) != (err != nil) {
			t.Errorf("after %v the list is %v", err, b.List())
		}
	}
	if got := strings.Join(regexp.MustCompile(`msg=\S+`).FindAllString(out.String(), -1), " "); got != `msg=first msg=reworded msg="problem` {
		t.Errorf("logged %s", got)
	}
}
