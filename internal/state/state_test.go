package state

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFile(t *testing.T) {
	f := File[string](filepath.Join(t.TempDir(), "new", "x.json"))
	if got, err := f.Load(); got != "" || err != nil {
		t.Fatalf("a missing file gave %q, %v", got, err)
	}
	const value = "<hello> & goodbye"
	if err := f.Save(value); err != nil {
		t.Fatal(err)
	}
	if got, err := f.Load(); got != value || err != nil {
		t.Fatalf("got %q, %v", got, err)
	}

	saved, _ := os.ReadFile(string(f))
	for damaged, want := range map[string]string{
		"":                 "damaged",
		string(saved[:20]): "damaged",
		strings.Replace(string(saved), "hello", "jello", 1):             "wrong checksum",
		strings.Replace(string(saved), `"version":1`, `"version":2`, 1): "newer lbctl",
	} {
		if err := os.WriteFile(string(f), []byte(damaged), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := f.Load(); got != "" || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %q, %v", damaged, got, err)
		}
	}
}
