package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
)

// Sessions returns those of one node. A peer that cannot be made into one keeps its last, and has an error under its name.
func Sessions(peers []model.BGPPeer, node model.Node, last []model.Session) (sessions []model.Session, faults map[string]error) {
	faults = map[string]error{}
	for _, p := range peers {
		if !p.Nodes.Empty() && !picks(p.Nodes, node) {
			continue
		}
		s, err := session(p, node)
		if err != nil {
			faults[p.Name] = err
			i := slices.IndexFunc(last, func(s model.Session) bool { return s.Name == p.Name })
			if i < 0 {
				continue
			}
			s = last[i]
		}
		same := func(other model.Session) bool {
			return other.Address == s.Address && other.Interface == s.Interface && other.VRF == s.VRF && other.Port == s.Port
		}
		if i := slices.IndexFunc(sessions, same); i >= 0 {
			faults[p.Name] = fmt.Errorf("on this node it is the same router as peer %s; remove one, or give them different nodes", sessions[i].Name)
		} else {
			sessions = append(sessions, s)
		}
	}
	return sessions, faults
}

func session(p model.BGPPeer, node model.Node) (model.Session, error) {
	s, asn := model.Session{Name: p.Name, SessionOptions: p.SessionOptions}, ""
	err := cmp.Or(
		lookUp(p.Address, node, &s.Address, parsePeerAddress), lookUp(p.SourceAddress, node, &s.Source, parseAddress), lookUp(p.RouterID, node, &s.RouterID, parseRouterID),
		lookUp(p.LocalASN, node, &s.LocalASN, parseASN), lookUp(p.ASN, node, &asn, parsePeerASN))
	if s.ASN, _ = parseASN(asn); asn == internalASN { // An external one is 0.
		s.ASN = s.LocalASN
	}
	if err == nil && slices.Contains(node.Addresses, s.Address) {
		err = errors.New("its address is this node's own; give it nodes or nodeSelectors that leave this one out")
	}
	return s, cmp.Or(err, addressFault(s.Address, s.Source, s.SessionOptions))
}

func lookUp[T any](v model.NodeValue, node model.Node, target *T, parse func(string) (T, error)) error {
	text := trim(cmp.Or(v.Text, node.Labels[v.Label], node.Annotations[v.Annotation]))
	if v == (model.NodeValue{}) {
		return nil
	} else if text == "" {
		return fmt.Errorf("this node lacks %s; add it, or give the peer nodeSelectors that leave this node out", v)
	}
	if err := into(target, parse)(text); err != nil {
		return fmt.Errorf("%s of this node: %w", v, err)
	}
	return nil
}

// checkAddresses checks those that are written out.
func checkAddresses(p model.BGPPeer) error {
	address, _ := netip.ParseAddr(p.Address.Text)
	source, _ := netip.ParseAddr(p.SourceAddress.Text)
	return addressFault(address, source, p.SessionOptions)
}

func addressFault(address, source netip.Addr, o model.SessionOptions) error {
	switch linkLocal := address.Is6() && address.IsLinkLocalUnicast(); {
	case !address.IsValid():
	case linkLocal && o.Interface == "":
		return fmt.Errorf("%s is link-local; add the interface that it is on", address)
	case !linkLocal && o.Interface != "":
		return errors.New("interface is for a peer with a link-local IPv6 address, or none; remove one of the two")
	case source.IsValid() && source.Is4() != address.Is4():
		return errors.New("address and sourceAddress are of different families; correct one")
	}
	return nil
}
