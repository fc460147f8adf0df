package model

import "strings"

// Site is what a VIP serves by host and path. The fields with no YAML name here are
// set by the translations of lbctl's predecessors alone.
type Site struct {
	Routes []Route `json:"routes,omitempty"`
	// Port and TLSPort are 0 for 80 and 443.
	Port    uint16 `json:"port,omitempty"`
	TLSPort uint16 `json:"tlsPort,omitempty"`
	// Certificates are paths. With none there is no TLS port.
	Certificates []string `json:"certificates,omitempty"`

	HSTS      bool   `json:"hsts,omitempty"`
	NoRoute   Page   `json:"noRoute,omitzero"`
	StatsPort uint16 `json:"statsPort,omitempty"`
	// Streams are plain TCP ports. Each has the number of its Target's port.
	Streams []Target `json:"streams,omitempty"`
}

// Route sends some requests to a Target.
type Route struct {
	// Host and Path are as in ProxyRoute.
	Host        string `json:"host,omitempty"`
	Path        string `json:"path,omitempty"`
	Target      Target `json:"target"`
	StripPrefix bool   `json:"stripPrefix,omitempty"`
	IgnoreCase  bool   `json:"ignoreCase,omitempty"`
	// Scheme limits it to "http" or "https".
	Scheme string `json:"scheme,omitempty"`
}

func (r Route) String() string {
	if r.Host+r.Path == "" {
		return "/"
	}
	return r.Host + r.Path
}

// Target is one port of a Service.
type Target struct {
	Service Name `json:"service"`
	// Port is a number or a name, or empty for the Service's only TCP port.
	Port string `json:"port,omitempty"`
	// Cookie names one that ties a client to its pod.
	Cookie string `json:"cookie,omitempty"`
	// Scheduler, if set, replaces the VIP's.
	Scheduler    string `json:"scheduler,omitempty"`
	ViaClusterIP bool   `json:"viaClusterIP,omitempty"`
}

func (t Target) String() string { return strings.TrimSuffix(t.Service.String()+":"+t.Port, ":") }

// Page is a fixed answer. The zero value is a plain 404.
type Page struct {
	Status int    `json:"status,omitempty"`
	Page   string `json:"page,omitempty"`
}

// MaxPage is the longest Page that fits in HAProxy's buffer.
const MaxPage = 15000
