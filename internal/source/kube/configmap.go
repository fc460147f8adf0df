// Package kube is the agent's tie to the API server, and the sources that are ConfigMaps.
package kube

import (
	"errors"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/source"
	"github.com/lbctl/lbctl/pkg/informers"
)

// object is a source that is one ConfigMap.
type object struct{ name model.Name }

func (o object) Name() string  { return "ConfigMap " + o.name.String() }
func (object) InCluster() bool { return true }

func (o object) Follows(changed informers.Key) bool {
	return changed == informers.Key{Kind: informers.KindConfigMap, Name: o.name}
}

type configMap struct {
	object
	translate func(model.Entry) model.Entry
}

// ConfigMap returns the source that users write in the cluster. translate, if
// set, gives the entries in the short form another meaning.
func ConfigMap(name model.Name, translate func(model.Entry) model.Entry) source.Editable {
	return configMap{object{name}, translate}
}

func (c configMap) Read(in source.Inputs) source.Reading {
	stored, found := in.Cluster.VersionedConfigMap(c.name)
	if !found {
		return source.Reading{Err: errors.New("it does not exist; create it, empty if its VIPs are to go")}
	}
	return source.Reading{Content: new(c.Interpret(config.ParseConfigMap(stored.Data))), Version: stored.Version}
}

func (c configMap) Interpret(content config.Result) config.Result {
	for i, vip := range content.VIPs {
		if vip.Short && c.translate != nil {
			content.VIPs[i] = c.translate(vip)
		}
	}
	return content
}

type ledger struct {
	object
	decode func(map[string]string) (model.Config, error)
}

// Ledger returns the source of the VIPs that the pools have handed out.
func Ledger(name model.Name, decode func(data map[string]string) (model.Config, error)) source.Source {
	return ledger{object{name}, decode}
}

// Read does not take a ledger that is gone for an empty one, unless no pool could have filled it.
func (l ledger) Read(in source.Inputs) source.Reading {
	stored, found := in.Cluster.VersionedConfigMap(l.name)
	switch allocated, err := l.decode(stored.Data); {
	case err == nil:
		return source.Reading{Content: &config.Result{Config: allocated}, Version: stored.Version}
	case found:
		return source.Reading{Err: err}
	case len(in.Last.VIPs) > 0:
		return source.Reading{Err: errors.New("it does not exist; lbctl rebuilds it from the Services")}
	case in.HasPools:
		return source.Reading{}
	}
	return source.Reading{Content: &config.Result{}}
}
