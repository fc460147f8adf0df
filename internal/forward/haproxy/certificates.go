package haproxy

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
)

// certificate is what came of one of the user's paths.
type certificate struct {
	// copy is the last good content, under a name that changes with it. It may be empty.
	copy string
	// seen is the last content, good or bad, and fault is what is wrong with that.
	seen  []byte
	fault error
}

// certificate returns HAProxy's copy of a certificate, which is the last good one
// if there is an error too. With a copy, a file caught half written harms no reload.
func (d *daemon) certificate(path string) (string, error) {
	c := d.certificates[path]
	pem, err := readCertificate(path)
	if err == nil && !bytes.Equal(pem, c.seen) {
		name := filepath.Join(d.Dir, fmt.Sprintf("%x.pem", sha256.Sum256(pem)))
		if err = os.WriteFile(name, pem, 0o600); err == nil {
			if c.seen, c.fault = pem, d.checkCertificate(name, pem); c.fault == nil {
				c.copy = name
			}
			if errors.Is(c.fault, context.DeadlineExceeded) { // That is no verdict, so the next time asks again.
				c.seen = nil
			}
			d.certificates[path] = c
		}
	}
	if err == nil {
		err = c.fault
	}
	if err != nil {
		err = fmt.Errorf("certificate %s: %w; mount a PEM file with a chain and its key, or a folder with tls.crt and tls.key", path, err)
	}
	return c.copy, err
}

func readCertificate(path string) (pem []byte, err error) {
	files := []string{path}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		files = []string{filepath.Join(path, "tls.crt"), filepath.Join(path, "tls.key")}
	}
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && (!info.Mode().IsRegular() || info.Size() > 1<<20) {
			return nil, errors.New("not a plain file of up to 1 MiB")
		}
		part, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		pem = append(append(pem, bytes.TrimPrefix(part, []byte("\ufeff"))...), '\n')
	}
	return pem, nil
}

// checkCertificate asks HAProxy too, which refuses weak keys that Go accepts.
func (d *daemon) checkCertificate(name string, pem []byte) error {
	if _, err := tls.X509KeyPair(pem, pem); err != nil {
		return err
	}
	alone := model.Listener{Address: netip.MustParseAddrPort("127.0.0.1:443"), HTTP: true, Certificates: []string{name}}
	_, err := d.validate(Global{Socket: "/unused"}, []model.Listener{alone})
	return err
}

// bundle returns a folder with these copies in order, since a line of the config has
// room for few. Its name changes with them.
func (d *daemon) bundle(copies []string) (dir string, err error) {
	dir = filepath.Join(d.Dir, fmt.Sprintf("%x.d", sha256.Sum256(fmt.Append(nil, copies))))
	if d.bundles[dir] != nil {
		return dir, nil
	}
	err = errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700))
	for i, name := range copies {
		err = errors.Join(err, os.Link(name, filepath.Join(dir, fmt.Sprintf("%06d.pem", i))))
	}
	if err == nil {
		d.bundles[dir] = copies
	}
	return dir, err
}

// forgetCertificates removes the copies that no listener uses. What will not go, the next start removes.
func (d *daemon) forgetCertificates(listeners []model.Listener) {
	used := map[string]bool{}
	for dir, copies := range d.bundles {
		if !slices.ContainsFunc(listeners, func(l model.Listener) bool { return slices.Contains(l.Certificates, dir) }) {
			_ = os.RemoveAll(dir)
			delete(d.bundles, dir)
			continue
		}
		for _, name := range copies {
			used[name] = true
		}
	}
	maps.DeleteFunc(d.certificates, func(_ string, c certificate) bool { return c.copy != "" && !used[c.copy] })
	copies, _ := filepath.Glob(filepath.Join(d.Dir, "*.pem")) // the pattern is good
	for _, name := range copies {
		if !used[name] {
			_ = os.Remove(name)
		}
	}
}
