package keepalived

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// standIn plays keepalived: it refuses VRID 13, and reports each instance of
// its config at the start and on SIGHUP.
const standIn = `#!/bin/sh
if [ "$1" = --version ]; then exit; fi
if [ "$1" = --config-test ]; then ! grep 'virtual_router_id 13' "$3"; exit; fi
report() { sed -n 's/^vrrp_instance \(.*\) {/INSTANCE "\1" BACKUP 200/p' "$TMPDIR/keepalived.conf" >"$TMPDIR/states.fifo"; }
trap report HUP
trap ': >"$TMPDIR/keepalived.stats"' USR2
trap 'exit 0' TERM
report
sleep 600 &
while :; do wait; done
`

func TestDaemon(t *testing.T) {
	// Under nohup the stand-in would start with SIGHUP ignored, and a shell cannot undo that.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	bin, dir, exits := t.TempDir(), t.TempDir(), make(chan error, 2)
	if err := os.WriteFile(filepath.Join(bin, "keepalived"), []byte(standIn), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	d, err := New(Options{Dir: dir, Logger: slog.New(slog.DiscardHandler), OnChange: func() {}, OnExit: func(err error) { exits <- err }})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Stop()
	apply := func(vrid uint8, wantChanged, wantErr bool, wantStates string) {
		t.Helper()
		changed, err := d.Apply(t.Context(), []Instance{instance("eth0", vrid, "127.9.8.7", "192.0.2.10")})
		if states := fmt.Sprint(d.States()); changed != wantChanged || (err != nil) != wantErr || states != wantStates {
			t.Fatalf("VRID %d: changed %t, error %v, states %s", vrid, changed, err, states)
		}
	}

	apply(50, true, false, "map[eth0-50:BACKUP]")
	apply(50, false, false, "map[eth0-50:BACKUP]")
	apply(51, true, false, "map[eth0-51:BACKUP]")
	apply(13, false, true, "map[eth0-51:BACKUP]")
	apply(13, false, true, "map[eth0-51:BACKUP]") // a failure is not recorded as done
	if text, _ := os.ReadFile(filepath.Join(dir, "keepalived.conf")); !bytes.Contains(text, []byte("eth0-51")) {
		t.Errorf("a refused config replaced the good one:\n%s", text)
	}

	if err := d.running().cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	if <-exits == nil {
		t.Error("a crash was reported as a clean stop")
	}
	apply(51, true, false, "map[eth0-51:BACKUP]")
	if _, err := d.Apply(t.Context(), nil); err != nil || <-exits != nil || len(d.States()) > 0 {
		t.Errorf("an empty config did not stop it cleanly: %v", err)
	}
}

func TestLogPassesEachComplaintOnce(t *testing.T) {
	var out strings.Builder
	w := &logWriter{logger: slog.New(slog.NewTextHandler(&out, nil))}
	for _, text := range []string{"Fri Dec 25 07:00:00 2026: (a) inva", "lid ip number\nFri Dec 25 07:00:01 2026: (a) invalid ip number\nReloading\n"} {
		_, _ = w.Write([]byte(text))
	}
	if got := out.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, `line="(a) invalid ip number"`) {
		t.Errorf("logged:\n%s", got)
	}
}
