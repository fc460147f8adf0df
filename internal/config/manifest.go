package config

import (
	"encoding/base64"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/lbctl/lbctl/internal/model"
)

// ParseAny parses a config file, or every ConfigMap in a Kubernetes manifest.
// Lines in the errors are those of data.
//
// It is for trying a config out, so too many VIPs are an error too. An agent
// instead serves those that it has, and refuses each new one past the limit.
func ParseAny(data []byte) Result {
	r := parseAny(data)
	if len(r.VIPs) > model.MaxVIPs {
		r.Errors = append(r.Errors, Error{Message: fmt.Sprintf("%d VIPs are more than the limit of %d; remove some, or let Services share them", len(r.VIPs), model.MaxVIPs)})
	}
	return r
}

func parseAny(data []byte) Result {
	roots, err := documents(data, newBudget(sourceLimits))
	if err != nil {
		return Result{Errors: []Error{*err}}
	}
	if !slices.ContainsFunc(roots, func(n *yaml.Node) bool { return lookup(n, "kind") != nil }) {
		return parseFull(roots)
	}
	all := Result{Manifest: true}
	configMaps, b := findConfigMaps(roots), newBudget(sourceLimits)
	for _, n := range configMaps {
		result := parseManifest(n, b)
		all.VIPs = append(all.VIPs, result.VIPs...)
		all.Pools = append(all.Pools, result.Pools...)
		all.Neighbours = append(all.Neighbours, result.Neighbours...)
		all.BGP.Peers = append(all.BGP.Peers, result.BGP.Peers...)
		all.BGP.Advertisements = append(all.BGP.Advertisements, result.BGP.Advertisements...)
		all.Errors = append(all.Errors, result.Errors...)
		if b.exhausted() { // The rest would only repeat that error.
			break
		}
	}
	if len(configMaps) == 0 {
		all.Errors = []Error{{Message: "this manifest has no \"kind: ConfigMap\"; give lbctl's ConfigMap or a config file"}}
	}
	return all
}

func findConfigMaps(objects []*yaml.Node) (found []*yaml.Node) {
	for _, n := range objects {
		if list := lookup(n, "items"); list != nil {
			found = append(found, findConfigMaps(items(list))...)
		} else if kind := lookup(n, "kind"); kind != nil && kind.Value == "ConfigMap" {
			found = append(found, n)
		}
	}
	return found
}

func lookup(n *yaml.Node, key string) *yaml.Node {
	if n.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(n.Content, 2) {
			if pair[0].Value == key {
				return resolve(pair[1])
			}
		}
	}
	return nil
}

func parseManifest(n *yaml.Node, b *budget) Result {
	var r reader
	data, values := map[string]string{}, map[string]*yaml.Node{}
	readData := func(decode func(string) ([]byte, error)) func(*yaml.Node) {
		return func(n *yaml.Node) {
			if n.Kind != yaml.MappingNode {
				r.fail(n, "expected entries like \"192.0.2.10: default/web\", with a space after the colon")
				return
			}
			for _, e := range r.entries(n) {
				text, err := decode(e.value.Value)
				if e.value.Tag != "!!str" || err != nil {
					r.fail(e.key, "the value of %s is not text; write \"\" for none, or \"|\" before a block", quote(e.key.Value))
					continue
				}
				data[e.key.Value], values[e.key.Value] = string(text), e.value
			}
		}
	}
	ignore := func(*yaml.Node) {}
	r.mapping(n, "kind: ConfigMap", fields{
		"apiVersion": ignore, "kind": ignore, "metadata": ignore, "immutable": ignore,
		"data":       readData(func(s string) ([]byte, error) { return []byte(s), nil }),
		"binaryData": readData(base64.StdEncoding.DecodeString),
	})

	result := parseConfigMap(data, b)
	for i, e := range result.Errors {
		if value := values[e.Key]; value != nil {
			result.Errors[i].Line = value.Line
			if value.Style&yaml.LiteralStyle != 0 {
				result.Errors[i].Line += e.Line
			}
		}
	}
	result.Errors = append(r.errors, result.Errors...)
	return result
}
