package problem

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAProblemThatLastsIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		b := NewBoard(slog.New(slog.NewTextHandler(&log, nil)))
		b.Set("brief", New(NoBackends, "brief", "none"))
		b.Set("lasting", New(NoBackends, "lasting", "none"))
		b.Set("brief")
		time.Sleep(2 * settleTime)
		b.Set("lasting")
		if text := log.String(); strings.Contains(text, "brief") || strings.Count(text, "subject=lasting") != 2 {
			t.Error(text)
		}
	})
}
