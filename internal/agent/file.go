package agent

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/lbctl/lbctl/internal/config"
)

const filePoll = 250 * time.Millisecond

// ReadConfig reads a config, but no more than it takes to see one is too large.
func ReadConfig(r io.Reader) ([]byte, error) {
	return io.ReadAll(io.LimitReader(r, config.MaxBytes+1))
}

// ReadConfigFile is ReadConfig on a file.
func ReadConfigFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return ReadConfig(file)
}

// followFile reports a file's content at the start and after each change.
// Polling follows editors' renames and Kubernetes' symlink swaps alike. Content
// counts once two polls agree, so that a file caught half written drops no VIP.
func followFile(ctx context.Context, path string, report func([]byte, error)) {
	type content struct {
		data []byte
		err  error
	}
	same := func(a, b *content) bool {
		return a != nil && b != nil && bytes.Equal(a.data, b.data) && fmt.Sprint(a.err) == fmt.Sprint(b.err)
	}
	var previous, reported *content
	for {
		now := &content{}
		now.data, now.err = ReadConfigFile(path)
		if same(now, previous) && !same(now, reported) {
			reported = now
			report(now.data, now.err)
		}
		if previous = now; !sleep(ctx, filePoll) {
			return
		}
	}
}
