package installation

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestResolve(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for in, want := range map[Installation]string{
		{}:                                 "/run/lbctl/control.sock /var/lib/lbctl/a.json",
		{Instance: "cp"}:                   "/run/lbctl-cp/control.sock /var/lib/lbctl-cp/a.json",
		{RunDir: "run", StateDir: "/disk"}: dir + "/run/control.sock /disk/a.json",
	} {
		if err := in.Resolve(); err != nil || in.Socket()+" "+in.StateFile("a.json") != want {
			t.Errorf("got %+v and %v, want %s", in, err, want)
		}
	}
	for _, name := range []string{"../x", "Upper", "thirteenchars"} {
		if err := (&Installation{Instance: name}).Resolve(); err == nil || !strings.Contains(err.Error(), "--instance") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestLockAdmitsOneAtATime(t *testing.T) {
	in := Installation{RunDir: filepath.Join(t.TempDir(), "new")}
	for range 2 {
		held, err := in.Lock()
		if err != nil {
			t.Fatal(err)
		}
		if _, err := in.Lock(); err == nil || !strings.Contains(err.Error(), "stop it first") {
			t.Errorf("a second lock gives %v", err)
		}
		if err := held.Close(); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := (&Installation{RunDir: filepath.Join(os.DevNull, "run")}).Lock(); err == nil || !strings.Contains(err.Error(), "--run-dir") {
		t.Errorf("a folder that cannot be made gives %v", err)
	}
}
