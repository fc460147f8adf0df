// Package templates embeds the config templates of the programs that lbctl runs.
package templates

import _ "embed" // for go:embed

// Keepalived is the text/template of keepalived.conf.
//
//go:embed keepalived.conf.tmpl
var Keepalived string

// HAProxy is the text/template of haproxy.cfg.
//
//go:embed haproxy.cfg.tmpl
var HAProxy string

// BIRD is the text/template of bird.conf.
//
//go:embed bird.conf.tmpl
var BIRD string
