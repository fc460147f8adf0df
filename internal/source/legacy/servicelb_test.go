package legacy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

type cluster map[model.Name]model.Service

func (c cluster) ServiceNames() []model.Name {
	return slices.SortedFunc(maps.Keys(c), model.Name.Compare)
}
func (c cluster) Service(name model.Name) (model.Service, bool) { return c[name], true }

func (c cluster) Slices(name model.Name) []model.Slice {
	return []model.Slice{{Endpoints: []model.Endpoint{{Ready: name.Namespace == "prod"}}}}
}

func TestAPathGoesToTheServiceWithPods(t *testing.T) {
	web := model.Service{Ports: []model.ServicePort{{Protocol: "TCP", Number: 80}}}
	r := ServiceLB{}.Translate(cluster{{Namespace: "dev", Name: "web"}: web, {Namespace: "prod", Name: "web"}: web})
	if got := fmt.Sprint(r.VIPs[0].AllServices(), r.Errors); !strings.HasPrefix(got, "[prod/web] [Service dev/web: /web already leads") {
		t.Errorf("got %s", got)
	}
}

func TestTranslateAnnotations(t *testing.T) {
	for _, c := range []struct {
		annotations   map[string]string
		routes, fault string
	}{
		{nil, "http /web true, http /web:8080 true", ""},
		{map[string]string{"host": "A.example"}, "http /web true, http a.example false, http a.example/web true, http /web:8080 true, http a.example/web:8080 true", ""},
		{map[string]string{"sslTerm": "true", "aclMatch": "-i /a /b"}, "https /a false, https /b false", ""},
		{map[string]string{"sslTerm": "maybe"}, "https /web true, https /web:8080 true", "neither true nor false"},
		{map[string]string{"sslTerm": "true", "aclMatch": "-f /etc/passwd"}, "https /web true, https /web:8080 true", "only -i and paths"},
		{map[string]string{"host": "a\n bind :1", "algorithm": "x y"}, "http /web true, http /web:8080 true", "not a host name"},
	} {
		ports := []model.ServicePort{{Protocol: "TCP", Number: 8080}, {Protocol: "TCP", Number: 80}, {Protocol: "TCP", Number: 3306}, {Protocol: "UDP", Number: 53}}
		r := ServiceLB{Site: model.Site{Certificates: []string{"/c"}}, TCPServices: map[string][]uint16{"web": {3306}}}.Translate(cluster{
			{Namespace: "a", Name: "web"}: {Ports: ports, Annotations: c.annotations}, {Namespace: "a", Name: "lb"}: {Ports: ports, LoadBalancer: &model.LoadBalancer{}},
		})
		var routes []string
		for _, route := range r.VIPs[0].Site.Routes {
			routes = append(routes, fmt.Sprint(route.Scheme, " ", route, " ", route.StripPrefix))
		}
		if strings.Join(routes, ", ") != c.routes || fmt.Sprint(r.VIPs[0].Site.Streams) != "[a/web:3306]" || r.Vague() ||
			(len(r.Errors) == 0) != (c.fault == "") || !strings.Contains(fmt.Sprint(r.Errors), c.fault) {
			t.Errorf("%v: got %q and %v", c.annotations, routes, r.Errors)
		}
	}
}
