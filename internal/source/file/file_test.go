package file

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/internal/source"
)

func TestOnlyContentThatLastsCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Source{Path: filepath.Join(t.TempDir(), "lbctl.yaml")}
		var changes atomic.Int32
		// write has that many polls see the text.
		write := func(text string, polls time.Duration) source.Reading {
			if err := os.WriteFile(s.Path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			time.Sleep(polls * pollInterval)
			return s.Read(source.Inputs{})
		}
		go s.Follow(t.Context(), func() { changes.Add(1) })
		if time.Sleep(pollInterval / 2); !s.Read(source.Inputs{}).Pending {
			t.Error("one poll was enough")
		}
		time.Sleep(pollInterval)
		if err := s.Read(source.Inputs{}).Err; err == nil || !strings.Contains(err.Error(), "restore it") {
			t.Errorf("a missing file gives %v", err)
		}
		const one = "vips: [{address: 192.0.2.10}]"
		for _, r := range []source.Reading{write(one, 2), write("", 1), write(one, 4)} {
			if r.Content == nil || len(r.Content.VIPs) != 1 {
				t.Errorf("around a rewrite: %+v", r)
			}
		}
		if r := write("", 2); len(r.Content.VIPs) != 0 || changes.Load() != 3 {
			t.Errorf("once it is empty: %+v, after %d changes", r.Content, changes.Load())
		}
	})
}
