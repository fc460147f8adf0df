package ipam

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const leaseDuration, leaseInterval = 10 * time.Second, 2 * time.Second

// lease chooses the one agent that allocates. It only saves work: the ledger is
// safe with two. client-go's own leader election would link in every API group
// and double the size of the program.
type lease struct {
	api api
	// The holder is taken for dead when its Lease has looked the same for
	// leaseDuration. That needs no agreement between clocks.
	seen   string
	seenAt time.Time
}

// hold takes or renews the Lease if it can, and reports whether this node has it.
// With release set, it gives the Lease up instead.
func (l *lease) hold(ctx context.Context, release bool) (held bool, err error) {
	name, group := l.api.name, l.api.Coordination()
	object := &coordinationv1.Lease{}
	if err := group.Get().Namespace(name.Namespace).Resource("leases").Name(name.Name).Do(ctx).Into(object); apierrors.IsNotFound(err) {
		object = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}}
	} else if err != nil {
		return false, err
	}
	if object.ResourceVersion != l.seen {
		l.seen, l.seenAt = object.ResourceVersion, time.Now()
	}
	holder := object.Spec.HolderIdentity
	ours := holder != nil && *holder == l.api.node
	if !ours && (release || holder != nil && *holder != "" && time.Since(l.seenAt) < leaseDuration) {
		return false, nil
	}

	object.Spec.HolderIdentity, object.Spec.RenewTime = &l.api.node, new(metav1.NowMicro())
	object.Spec.LeaseDurationSeconds = new(int32(leaseDuration / time.Second))
	if release {
		object.Spec.HolderIdentity = nil
	}
	if err = put(ctx, group, "leases", object).Error(); outdated(err) {
		return false, nil
	}
	return err == nil && !release, err
}

// outdated reports whether a write failed only because another came first.
func outdated(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}
