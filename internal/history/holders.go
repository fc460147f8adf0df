package history

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/lbctl/lbctl/internal/model"
)

// Holders keeps a ConfigMap that has each VIP's holder. One write covers a move of any number of VIPs.
type Holders struct {
	Core rest.Interface
	Name model.Name
	// Current returns nil unless this agent is the one that speaks for all.
	Current func() map[netip.Addr][]string
	Logger  *slog.Logger

	written map[string]string
	// notBefore spaces the attempts of an account that lacks the right.
	notBefore time.Time
}

// Run writes until ctx ends.
func (h *Holders) Run(ctx context.Context) { wait.UntilWithContext(ctx, h.round, 2*time.Second) }

func (h *Holders) round(ctx context.Context) {
	current, data := h.Current(), map[string]string{}
	for vip, holders := range current {
		data[strings.ReplaceAll(vip.String(), ":", "-")] = strings.Join(holders, ",") // A key cannot have a colon.
	}
	if current == nil {
		h.written = nil
	}
	if current == nil || maps.Equal(data, h.written) || time.Now().Before(h.notBefore) {
		return
	}
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: h.Name.Name}, Data: data}
	send := func(r *rest.Request) error {
		return r.Namespace(h.Name.Namespace).Resource("configmaps").Body(object).Timeout(5 * time.Second).Do(ctx).Error()
	}
	err := send(h.Core.Put().Name(h.Name.Name))
	if apierrors.IsNotFound(err) {
		err = send(h.Core.Post())
	}
	if err == nil {
		h.written = data
	} else if apierrors.IsForbidden(err) {
		h.notBefore = time.Now().Add(10 * time.Minute)
		h.Logger.Info("the holders are not published; apply the RBAC in deploy/lbctl.yaml", "error", err)
	}
}
