package ipam

import (
	"context"
	"errors"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

// Withdraw empties the status of each Service that lbctl has served, and returns how many there were. No agent may be running.
func Withdraw(ctx context.Context, client *informers.Client) (count int, err error) {
	records, err := client.Records(ctx, model.Name{})
	for _, r := range records {
		if len(r.Conditions) > 0 {
			count, err = count+1, errors.Join(err, api{Client: client}.publish(ctx, update{Record: r}))
		}
	}
	return count, err
}
