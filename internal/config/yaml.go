package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/lbctl/lbctl/internal/model"
)

var (
	syntaxError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	tabIndent   = regexp.MustCompile(`(?m)^ *\t+[^\s#]`)
)

// documents returns the root of each non-empty YAML document in data.
func documents(data []byte, b *budget) ([]*yaml.Node, *Error) {
	if len(data) > MaxBytes {
		return nil, new(tooLarge)
	}
	if bytes.Count(data, []byte("%TAG")) > maxTags {
		return nil, &Error{Message: fmt.Sprintf("more than the limit of %d %%TAG directives; remove them, since lbctl uses none", maxTags)}
	}
	if utf8.Valid(data) { // Text from a web page has no-break spaces, which YAML takes for letters.
		data = bytes.ReplaceAll(data, []byte("\u00a0"), []byte(" "))
	}
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, explainSyntax(data, err)
		}
		if err := b.spend(&doc, 0); err != nil {
			return nil, err
		}
		if len(doc.Content) > 0 && !isNull(doc.Content[0]) {
			roots = append(roots, doc.Content[0])
		}
	}
}

func explainSyntax(data []byte, err error) *Error {
	e := &Error{Message: err.Error()}
	if m := syntaxError.FindStringSubmatch(e.Message); m != nil {
		e.Line, _ = strconv.Atoi(m[1]) // the library leaves out line 1
		e.Line = max(e.Line, 1)
		e.Message = m[2]
	}
	cure := "check the indentation, and quote values that have brackets or a colon at their end"
	switch tab := tabIndent.FindIndex(data); {
	case strings.Contains(e.Message, "max depth"):
		return tooDeep(e.Line)
	case strings.Contains(e.Message, "UTF-") || strings.Contains(e.Message, "control char"):
		cure = "save the text as UTF-8"
	case bytes.HasPrefix(data, []byte("```")):
		cure = "remove the ``` lines around it"
	case tab != nil:
		e.Line, cure = 1+bytes.Count(data[:tab[0]], []byte("\n")), "indent with spaces, not tabs"
	}
	e.Message = fmt.Sprintf("not valid YAML (%.100s); %s", e.Message, cure)
	return e
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// reader walks YAML and collects every fault that it meets.
type reader struct {
	// method is the default one, or empty.
	method model.Method
	errors []Error
	// peers and advertisements have the names that are listed under bgp, in good entries or bad.
	peers, advertisements []string
}

func (r *reader) fail(n *yaml.Node, format string, args ...any) {
	r.errors = append(r.errors, Error{Line: n.Line, Message: fmt.Sprintf(format, args...)})
}

// entry is a key and its value in a mapping.
type entry struct{ key, value *yaml.Node }

// entries returns a mapping's entries, those merged in with "<<" last.
func (r *reader) entries(n *yaml.Node) []entry {
	var own, merged []entry
	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := resolve(pair[0]), resolve(pair[1])
		if line, twice := lines[key.Value]; twice {
			r.fail(key, "%s is already set on line %d; remove one, or start a new list item with \"-\"", quote(key.Value), line)
			continue
		}
		lines[key.Value] = key.Line
		if key.Tag != "!!merge" {
			own = append(own, entry{key, value})
			continue
		}
		for _, source := range items(value) {
			if source.Kind != yaml.MappingNode {
				r.fail(key, "\"<<\" needs an alias of a mapping")
				continue
			}
			merged = append(merged, r.entries(source)...)
		}
	}
	for _, e := range merged {
		if _, set := lines[e.key.Value]; !set {
			lines[e.key.Value] = e.key.Line
			own = append(own, e)
		}
	}
	return own
}

// fields maps each field of a mapping to the function that reads its value.
type fields map[string]func(*yaml.Node)

// mapping reads the fields of n, and returns the names of those that have a
// value. A field with none counts as left out. example shows the shape.
func (r *reader) mapping(n *yaml.Node, example string, known fields) (given map[string]bool) {
	given = map[string]bool{}
	if n.Kind != yaml.MappingNode {
		r.fail(n, "expected fields, like %q, with a space after each colon", example)
		return given
	}
	for _, e := range r.entries(n) {
		name := trim(e.key.Value)
		switch read, ok := known[name]; {
		case !ok:
			r.fail(e.key, "unknown field %s; %s", quote(name), adviseField(name, slices.Sorted(maps.Keys(known))))
		case !isNull(e.value):
			given[name] = true
			read(e.value)
		}
	}
	return given
}

func adviseField(name string, known []string) string {
	if _, err := parseAddress(name); err == nil {
		return "an address is a key only in a ConfigMap's data; here, write \"- address: ...\" under vips"
	}
	switch {
	case name == "apiVersion" || name == "kind":
		return "this looks like a Kubernetes manifest; apply it with kubectl and use --configmap"
	case name == "password":
		return "a password does not belong in the config; mount it from a Secret, and name the file in a peer's passwordFile"
	case strings.Contains(name, ":"):
		return "put a space after the colon"
	}
	return advise(name, known)
}

// items returns the items of a list. A lone value counts as a list of one.
func items(n *yaml.Node) []*yaml.Node {
	if n.Kind != yaml.SequenceNode {
		return []*yaml.Node{n}
	}
	list := make([]*yaml.Node, len(n.Content))
	for i, item := range n.Content {
		list[i] = resolve(item)
	}
	return list
}

// one reads a single value into target, which stays as it is on a fault.
func one[T any](r *reader, target *T, parse func(string) (T, error)) func(*yaml.Node) {
	return func(n *yaml.Node) {
		if n.Kind != yaml.ScalarNode {
			r.fail(n, "expected a single value; remove the list or the fields, or quote the value")
		} else if isNull(n) {
			r.fail(n, "this list item is empty; fill it in or remove it")
		} else if value, err := parse(trim(n.Value)); err != nil {
			r.fail(n, "%v", err)
		} else {
			*target = value
		}
	}
}

// many reads a list of values into target, dropping repeats.
func many[T comparable](r *reader, target *[]T, parse func(string) (T, error)) func(*yaml.Node) {
	return func(n *yaml.Node) {
		seen := map[T]bool{}
		for _, item := range items(n) {
			var value T
			faults := len(r.errors)
			if one(r, &value, parse)(item); len(r.errors) == faults && !seen[value] {
				seen[value] = true
				*target = append(*target, value)
			}
		}
	}
}
