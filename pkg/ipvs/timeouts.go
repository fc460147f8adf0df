package ipvs

import (
	"fmt"
	"time"

	moby "github.com/moby/ipvs"
)

// Timeouts sets how long IPVS keeps an idle TCP connection. That holds for the whole
// network namespace, and from each connection's next packet on.
type Timeouts struct {
	// Kernel must not be in use by a Table.
	Kernel interface {
		GetConfig() (*moby.Config, error)
		SetConfig(*moby.Config) error
	}
}

// Set sets the timeout, in whole seconds.
func (t Timeouts) Set(idle time.Duration) error {
	if err := t.Kernel.SetConfig(&moby.Config{TimeoutTCP: idle}); err != nil { // Zeros leave the others as they are.
		return fmt.Errorf("set the TCP timeout of IPVS: %w", err)
	}
	return nil
}

// Ensure raises a shorter timeout. It leaves a longer one, which another user of IPVS may need.
func (t Timeouts) Ensure(idle time.Duration) (raised bool, err error) {
	have, err := t.Kernel.GetConfig()
	if err != nil || have.TimeoutTCP >= idle.Truncate(time.Second) {
		return false, err
	}
	return true, t.Set(idle)
}
