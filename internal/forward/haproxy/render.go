package haproxy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/templates"
)

// Global is the part of a config that is not about listeners.
type Global struct {
	// Socket is the path of the runtime API.
	Socket string
	// Jail, if set, is an empty folder that HAProxy confines itself to, as user nobody.
	Jail string
	// AccessLog has every request logged to standard output.
	AccessLog bool
	// IdleTimeout is how long an idle connection lasts, or zero for 20 minutes.
	IdleTimeout time.Duration
}

type view struct {
	Global
	Listeners []model.Listener
	Backends  []backend
	Nobody    int
}

func (v view) IdleSeconds() int { return int(cmp.Or(v.IdleTimeout, 20*time.Minute).Seconds()) }

func (v view) Sticky() bool {
	return slices.ContainsFunc(v.Backends, func(b backend) bool { return b.Affinity > 0 })
}

var configTemplate = template.Must(template.New("haproxy.cfg").Funcs(template.FuncMap{
	"word": word, "address": address, "listenerName": listenerName, "backendName": backendName, "serverLine": serverLine,
}).Parse(templates.HAProxy))

// Render returns HAProxy's config. Certificates are written as they are given.
func Render(global Global, listeners []model.Listener) ([]byte, error) {
	var text bytes.Buffer
	err := configTemplate.Execute(&text, view{global, listeners, backendsOf(listeners), 65534})
	return text.Bytes(), err
}

// Describe returns the config that would serve the VIPs, or none if they have no listener.
func Describe(vips []model.VIP, global Global) ([]byte, error) {
	var listeners []model.Listener
	for _, vip := range vips {
		listeners = append(listeners, vip.Listeners()...)
	}
	if len(listeners) == 0 {
		return nil, nil
	}
	return Render(global, listeners)
}

// word writes text as one word of the config, with no meaning but its bytes.
func word(text string) (string, error) {
	if text == "" || strings.Contains(text, "\x00") {
		return "", errors.New("HAProxy's config cannot carry an empty word or a zero byte")
	}
	var out strings.Builder
	for _, b := range []byte(text) {
		if b >= 'a' && b <= 'z' || b >= 'A' && b <= 'Z' || b >= '0' && b <= '9' || strings.IndexByte("/._-:", b) >= 0 {
			out.WriteByte(b)
		} else {
			fmt.Fprintf(&out, `\x%02x`, b)
		}
	}
	return out.String(), nil
}
