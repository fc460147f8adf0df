package doctor

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestSurroundingsAndTheirMethods(t *testing.T) {
	for signs, want := range map[string]string{
		"eth0":                          `none that lbctl knows; []`,
		"cni0 FLANNEL-FWD":              `flannel; []`,
		"flannel.1 KUBE-ROUTER-FORWARD": `flannel, with NetworkPolicy by kube-router; [DR]`,
		"flannel.1 cali0123456789a":     `Calico and flannel, with NetworkPolicy by Calico; [DR]`,
		"flannel-wg":                    `flannel; [DSR DR]`,
		"cilium_host":                   `Cilium, with NetworkPolicy by Cilium; [Local DSR DR]`,
	} {
		names := strings.Fields(signs)
		has := func(name string) bool { return slices.Contains(names, name) }
		s := recognise(names, has, has)
		var limited []string
		for _, check := range methods(Setup{Surroundings: s}, abilities{true, true, true}, nil) {
			if check.Result != "ok" {
				limited = append(limited, strings.TrimPrefix(check.Name, "method "))
			}
		}
		if got := fmt.Sprint(s.describe()["CNI"], "; ", limited); got != want {
			t.Errorf("%s: got %s, want %s", signs, got, want)
		}
	}
}
