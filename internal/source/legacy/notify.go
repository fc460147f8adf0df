package legacy

import (
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// Notifier runs the Notify command, one transition at a time.
type Notifier struct {
	command []string
	logger  *slog.Logger
	queue   chan []string
}

// NewNotifier returns a Notifier, which does nothing if there is no command.
func (k KeepalivedVIP) NewNotifier(logger *slog.Logger) *Notifier {
	return &Notifier{strings.Fields(k.Notify), logger, make(chan []string, 64)}
}

// Transition queues a run. It never blocks.
func (n *Notifier) Transition(state model.VRRPState, priority uint8) {
	if len(n.command) == 0 {
		return
	}
	select {
	case n.queue <- []string{"INSTANCE", "vips", string(state), fmt.Sprint(priority)}:
	default:
		n.logger.Warn("KEEPALIVED_NOTIFY is too slow, and misses a transition", "state", state)
	}
}

// Run works off the queue until ctx has ended and it is empty.
func (n *Notifier) Run(ctx context.Context) {
	for ctx.Err() == nil || len(n.queue) > 0 {
		select {
		case <-ctx.Done():
		case args := <-n.queue:
			n.run(args)
		}
	}
}

func (n *Notifier) run(args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, n.command[0], n.command[1:]...)
	cmd.Args, cmd.WaitDelay = append(cmd.Args, args...), time.Second
	if out, err := cmd.CombinedOutput(); err != nil {
		n.logger.Warn("KEEPALIVED_NOTIFY failed; check that it is executable, and that lbctl's image has its interpreter", "error", err, "output", string(out))
	}
}
