// Package importer makes lbctl's config from the resources of MetalLB and kube-vip.
package importer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lbctl/lbctl/internal/model"
)

// Importer gathers objects from any number of inputs. The zero value is ready to use.
type Importer struct {
	// Notes say what is not carried over.
	Notes []string
	// Incomplete means that some Service would lose an address.
	Incomplete bool
	// ForAllNodes means that the config is for the DaemonSet, which must not hold the control plane's VIP on a worker.
	ForAllNodes bool

	pools          []pool
	vips           []vip
	advertisements []advertisement
	services       []service
	peers          []peer
	routes         []bgpAdvertisement
	profiles       map[string]*bfd
	communities    map[string]string
	// serviceAnnounce is how kube-vip's pods announce Services.
	serviceAnnounce model.Announce
	// serviceLinks are those that kube-vip's pods put Services on.
	serviceLinks []string
	recognized   bool
}

// object is a Kubernetes object, or a list of them.
type object struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct {
		Name, Namespace     string
		Labels, Annotations map[string]string
	}
	Spec, Data yaml.Node
	Items      []yaml.Node

	place string
}

func (o object) String() string {
	return fmt.Sprintf("%s: %s %s", o.place, o.Kind, strings.TrimPrefix(o.Metadata.Namespace+"/"+o.Metadata.Name, "/"))
}

// Recognized reports whether any input had a resource of MetalLB or kube-vip.
func (im *Importer) Recognized() bool { return im.recognized }

// Read takes in the YAML or JSON documents of one input.
func (im *Importer) Read(name string, data []byte) error {
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %w; correct that, or if it is a template, render it first", name, err)
		}
		for _, root := range doc.Content {
			if err := im.readObject(name, root, object{}); err != nil {
				return err
			}
		}
	}
}

func (im *Importer) readObject(name string, n *yaml.Node, list object) error {
	// The API server leaves the kind out of a list's items.
	o := object{APIVersion: list.APIVersion, Kind: strings.TrimSuffix(list.Kind, "List"), place: name}
	if name != clusterName {
		o.place = fmt.Sprintf("%s, line %d", name, n.Line)
	}
	if n.Kind != yaml.MappingNode {
		return nil
	}
	err := n.Decode(&o)
	// The library reads all that it can, so the kind is known even beside a fault.
	metalLB := strings.HasPrefix(o.APIVersion, "metallb.io/") || o.APIVersion == "" && slices.Contains([]string{"IPAddressPool", "L2Advertisement", "BGPAdvertisement", "BGPPeer"}, o.Kind)
	switch isList := strings.HasSuffix(o.Kind, "List"); {
	case !metalLB && !isList && !slices.Contains([]string{"", "ConfigMap", "Pod", "DaemonSet", "Service"}, o.Kind):
		return nil
	case err != nil:
	case metalLB && !isList:
		im.recognized, err = true, im.metalLBResource(o)
	case o.Kind == "ConfigMap":
		err = im.configMap(o)
	case o.Kind == "Pod" || o.Kind == "DaemonSet":
		err = im.kubeVIPPod(o)
	case o.Kind == "Service":
		im.readService(o, n)
	}
	if err != nil {
		return fmt.Errorf("%s: %s; correct that", o.place, strings.Join(strings.Fields(err.Error()), " "))
	}
	for i := range o.Items {
		if err := im.readObject(name, &o.Items[i], o); err != nil {
			return err
		}
	}
	return nil
}

func (im *Importer) configMap(o object) error {
	var data map[string]string
	if err := o.Data.Decode(&data); err != nil {
		return err
	}
	if strings.Contains(data["config"], "address-pools") {
		return im.metalLBConfigMap(o, data["config"])
	}
	im.kubeVIPConfigMap(o, data)
	return nil
}

func (im *Importer) note(about any, format string, args ...any) {
	if text := fmt.Sprint(about, ": ", fmt.Sprintf(format, args...)); !slices.Contains(im.Notes, text) {
		im.Notes = append(im.Notes, text)
	}
}

// unread has the fields of a resource that lbctl has nothing for.
type unread map[string]any

func (im *Importer) noteRest(about any, fields unread) {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if list, isList := fields[name].([]any); fields[name] != nil && fields[name] != false && (!isList || len(list) > 0) {
			im.note(about, "%s is not carried over, since lbctl has nothing like it", name)
		}
	}
}
