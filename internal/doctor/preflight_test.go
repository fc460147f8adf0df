//go:build lab

package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/linux/netnstest"
)

func TestMain(m *testing.M) { netnstest.Main(m) }

func TestPreflightNamesTheCure(t *testing.T) {
	expect := func(link, want string) {
		t.Helper()
		if got := fmt.Sprint(Preflight(link)); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	path := t.TempDir()
	t.Setenv("PATH", path)
	expect("", "install keepalived")
	if err := os.WriteFile(filepath.Join(path, "keepalived"), nil, 0o755); err != nil {
		t.Fatal(err)
	}
	expect("", "<nil>")
	expect("lo", "<nil>")
	expect("eth7", "set --interface to one of lo")
}
