// Package file is the source that follows a config file.
package file

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/source"
	"github.com/lbctl/lbctl/pkg/informers"
)

const pollInterval = 250 * time.Millisecond

// Read reads a config, but no more than it takes to see one is too large.
func Read(r io.Reader) ([]byte, error) {
	return io.ReadAll(io.LimitReader(r, config.MaxBytes+1))
}

// ReadFile is Read on a file.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return Read(file)
}

// Source is a config file. It has no content until Follow runs.
type Source struct {
	Path    string
	content atomic.Pointer[content]
}

type content struct {
	data []byte
	err  error
}

func (c *content) equal(other *content) bool {
	return other != nil && bytes.Equal(c.data, other.data) && fmt.Sprint(c.err) == fmt.Sprint(other.err)
}

// Follow calls onChange when it has the file's first content, and after each change.
// Polling follows editors' renames and Kubernetes' symlink swaps alike. Content
// counts once two polls agree, so that a file caught half written drops no VIP.
func (s *Source) Follow(ctx context.Context, onChange func()) {
	var previous *content
	wait.UntilWithContext(ctx, func(context.Context) {
		now := &content{}
		now.data, now.err = ReadFile(s.Path)
		if now.equal(previous) && !now.equal(s.content.Load()) {
			s.content.Store(now)
			onChange()
		}
		previous = now
	}, pollInterval)
}

// Name implements source.Source.
func (s *Source) Name() string { return "file " + s.Path }

// InCluster implements source.Source.
func (*Source) InCluster() bool { return false }

// Follows implements source.Source.
func (*Source) Follows(informers.Key) bool { return false }

// Interpret implements source.Editable.
func (*Source) Interpret(content config.Result) config.Result { return content }

// Read implements source.Source.
func (s *Source) Read(source.Inputs) source.Reading {
	switch c := s.content.Load(); {
	case c == nil:
		return source.Reading{Pending: true}
	case c.err != nil:
		return source.Reading{Err: fmt.Errorf("%w; restore it, or empty it to remove its VIPs", c.err)}
	default:
		return source.Reading{Content: new(config.ParseFile(c.data))}
	}
}
