package agent

import (
	"context"
	"time"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

const (
	eventPace, eventsPerRound = 2 * time.Second, 10
	// eventLife is a little less than how long the API server keeps one.
	eventLife = 50 * time.Minute
)

// announceProblems writes an Event for each problem that lasts: on its Service, or else on
// the ConfigMap. One agent speaks of what all see, and each of what concerns it alone.
func (a *agent) announceProblems(ctx context.Context) {
	var due map[problem.Problem]time.Time
	for sleep(ctx, eventPace) {
		next, budget, speaks := map[problem.Problem]time.Time{}, eventsPerRound, a.elector.Speaks()
		for _, p := range a.problems.List() {
			var known bool
			next[p], known = due[p]
			if !known || !a.cluster.inTouch() || time.Now().Before(next[p]) || p.Code.Shared() && !speaks || p.Code == problem.APIUnreachable || budget == 0 {
				continue
			}
			budget, next[p] = budget-1, time.Now().Add(eventLife)
			if err := a.announce(ctx, p); err != nil {
				a.logger.Debug("cannot write an Event", "error", err)
				next[p] = time.Now().Add(time.Minute)
			}
		}
		due = next
	}
}

func (a *agent) announce(ctx context.Context, p problem.Problem) error {
	cache := a.cluster.cache.Load()
	service, _ := config.ParseName(p.Service) // zero if there is none
	event := informers.Event{About: informers.Key{Kind: informers.KindService, Name: service}, Node: a.NodeName, Reason: string(p.Code), Message: p.Subject + ": " + p.Message, Warning: true}
	if event.UID = cache.UID(event.About); event.UID == "" {
		event.About = informers.Key{Kind: informers.KindConfigMap, Name: a.configMap()}
		if event.UID = cache.UID(event.About); event.UID == "" {
			return nil
		}
	}
	if !p.Code.Shared() {
		event.Message = "on " + a.NodeName + ", " + event.Message
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return a.cluster.client.Announce(ctx, event)
}
