package lookup

import (
	"context"
	"errors"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Linux returns the real Kernel.
func Linux(marks firewall.Marks, table *ipvs.Table, tables *firewall.Tables) Kernel {
	return Kernel{
		Track: firewall.Track, LastVisit: tables.LastVisit, Hold: tables.Hold,
		SendVia: lan.SendVia, SendWrapped: lan.SendWrapped, SetGuessing: host.SetGuessing, Forget: table.Forget, Members: tables.Load,
		LacksRules: func() bool { return tables.Lacks(firewall.Lookup) },
		Open: func(ctx context.Context, handle func(firewall.Packet)) (Verdicts, Backup, error) {
			backup, err := ipvs.OpenBackup(table)
			if err != nil {
				return nil, nil, err
			}
			queue, err := firewall.OpenQueue(ctx, marks, handle)
			if err != nil {
				return nil, nil, errors.Join(err, backup.Close())
			}
			return queue, backup, nil
		},
	}
}
