package main

import (
	"cmp"
	"encoding"
	"encoding/json"
	"flag"
	"fmt"
	goformat "go/format"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/doctor"
	"github.com/lbctl/lbctl/internal/explain"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/internal/preview"
	"github.com/lbctl/lbctl/pkg/informers"
)

var update = flag.Bool("update", false, "add new lines to testdata/surface")

// TestSurface holds all that users rely on to the files in testdata/surface, which may only grow.
func TestSurface(t *testing.T) {
	root, source := rootCommand(), productSource(t)
	root.InitDefaultCompletionCmd()
	for name, found := range map[string][]string{
		"flags":       commandSurface(root),
		"config":      configSurface("", "%s"),
		"annotations": annotationSurface(source),
		"metrics":     metricSurface(t),
		"codes":       codeSurface(source),
		"routes":      slices.Concat(captures(`"((?:GET|POST) /[\w/{}]+)"`, source), prefixed("control socket: POST /", captures(`\bCommand += "(\w+)"`, source))),
		"json": slices.Concat(
			jsonSurface("status ", reflect.TypeFor[status.Report](), ""), jsonSurface("explain ", reflect.TypeOf(explain.Chains).Out(0), ""),
			jsonSurface("doctor ", reflect.TypeFor[[]doctor.Check](), ""), jsonSurface("plan ", reflect.TypeFor[preview.Preview](), "")),
		"pkg": exportSurface(t),
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join("testdata", "surface", name+".txt")
			pinned := captures(`(.+)`, read(t, path))
			for _, line := range pinned {
				if !slices.Contains(found, line) {
					t.Errorf("released, but gone or changed; bring it back: %s", line)
				}
			}
			all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(pinned, found))))
			if *update {
				if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
					t.Fatal(err)
				}
				return
			}
			for _, line := range all {
				if !slices.Contains(pinned, line) {
					t.Errorf("new; to promise it, run \"go test ./cmd/lbctl -update\": %s", line)
				}
			}
		})
	}
}

func prefixed(prefix string, names []string) (lines []string) {
	for _, name := range names {
		lines = append(lines, prefix+name)
	}
	return lines
}

func commandSurface(cmd *cobra.Command) []string {
	path := cmd.CommandPath()
	lines := append(prefixed(path+" alias ", cmd.Aliases), path)
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		lines = append(lines, fmt.Sprintf("%s --%s %s = %q", path, f.Name, f.Value.Type(), f.Value))
		if f.Shorthand != "" {
			lines = append(lines, fmt.Sprintf("%s --%s -%s", path, f.Name, f.Shorthand))
		}
	})
	for _, sub := range cmd.Commands() {
		lines = append(lines, commandSurface(sub)...)
	}
	return lines
}

// nonsense is like no known word, so the error that it causes lists them all.
const nonsense = "zzzzzzzzzzzz"

func offered(message string) []string {
	return captures(`([^, ]+)`, strings.Join(captures(`use one of (.*)`, message), ","))
}

// configSurface asks "lbctl check" which keys and words may stand at the %s of a config.
func configSurface(path, frame string) []string {
	try := func(value string) []string { return offered(execute(fmt.Sprintf(frame, value), "check", "-")) }
	lines := prefixed(path+": ", try(nonsense))
	for _, key := range try("{" + nonsense + ": 1}") {
		lines = append(append(lines, path+"."+key), configSurface(path+"."+key, fmt.Sprintf(frame, "{"+key+": %s}"))...)
	}
	return lines
}

func annotationSurface(source string) []string {
	_, err := config.ParseRequest(&informers.LoadBalancer{Annotations: map[string]string{nonsense: ""}})
	lines := append(prefixed(informers.Prefix, offered(fmt.Sprint(err))), "loadBalancerClass "+config.Class)
	// Those of service-loadbalancer are the cases of the function that names them in its errors.
	for _, prefix := range captures(`\bAnnotationPrefix += "(.+)"`, source) {
		for function := range strings.SplitSeq(source, "\nfunc ") {
			if strings.Contains(function, `"annotation %s%s: %v", AnnotationPrefix`) {
				lines = append(lines, prefixed(prefix, captures(`case "(.+)":`, function))...)
			}
		}
	}
	return lines
}

func codeSurface(source string) []string {
	reasons := strings.Join(captures(`(?s)const \(([^)]*"PoolExhausted"[^)]*)\)`, source), "")
	return slices.Concat(
		prefixed("problem ", captures(`\bCode += "(\w+)"`, source)),
		prefixed("condition "+informers.Prefix, captures(`Condition += \S*Prefix \+ "(\w+)"`, source)),
		prefixed("reason ", slices.Concat(captures(`"(\w+)"`, reasons), captures(`Condition\{[^}]*Reason: "(\w+)"`, source), captures(`= "(VRID%d)"`, source))))
}

// productSource returns the code of lbctl, wherever it lies, without tests and comments.
func productSource(t *testing.T) string {
	t.Helper()
	var source strings.Builder
	for _, root := range []string{"../../cmd", "../../internal", "../../pkg"} {
		if err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			files := token.NewFileSet()
			file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			return goformat.Node(&source, files, file)
		}); err != nil {
			t.Fatal(err)
		}
	}
	return source.String()
}

// metricSurface scrapes an agent's metrics, with one of everything to report.
func metricSurface(t *testing.T) []string {
	t.Helper()
	var report status.Report
	if err := json.Unmarshal([]byte(`{"nodes": [{"version": "V"}], "vips": [{"address": "192.0.2.10", "ports": [{}], "bgp": {}, "services": [{"name": "N/S"}]}],
		"problems": [{"code": "C", "service": "N/S"}], "pending": [{"service": "N/S", "reason": "R"}], "pools": [{"name": "P"}], "sessions": [{"peer": "R"}]}`), &report); err != nil {
		t.Fatal(err)
	}
	board := problem.NewBoard(slog.New(slog.DiscardHandler))
	board.Set("", problem.Problem{Code: problem.BadConfig})
	m := metrics.New(board)
	m.Follow(func() status.Report { return report })
	api := m.CountRequests(promhttp.RoundTripperFunc(func(*http.Request) (*http.Response, error) { return httptest.NewRecorder().Result(), nil }))
	for target, method := range map[string]string{"/a": http.MethodGet, "/a?watch": http.MethodGet, "/readyz": http.MethodGet, "/b": http.MethodPut} {
		response, err := api.RoundTrip(httptest.NewRequest(method, target, nil))
		if err != nil || response.Body.Close() != nil {
			t.Fatal(err)
		}
	}
	scrape := httptest.NewRecorder()
	m.Handler().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	// One metric stands for each of the library's collectors.
	return slices.Concat(captures(`# TYPE ((?:lbctl_\w+|go_goroutines|process_resident_memory_bytes) \w+)`, scrape.Body.String()), captures(`(?m)^(lbctl_\w+\{.*\})`, scrape.Body.String()))
}

// jsonSurface lists each path in the JSON form of a type, with its JSON type and its tag's options.
func jsonSurface(path string, of reflect.Type, options string) []string {
	line := func(kind string) []string {
		return []string{strings.Join(strings.Fields(path+" "+kind+" "+options), " ")}
	}
	switch kind := of.Kind(); {
	case of.Implements(reflect.TypeFor[json.Marshaler]()):
		return line("custom")
	case kind == reflect.String || of.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return line("string")
	case kind == reflect.Pointer:
		return jsonSurface(path, of.Elem(), options)
	case kind == reflect.Slice:
		return append(line("array"), jsonSurface(path+"[]", of.Elem(), "")...)
	case kind == reflect.Map:
		return append(line("object"), jsonSurface(path+".*", of.Elem(), "")...)
	case kind == reflect.Struct:
		lines := line("object")
		for field := range of.Fields() {
			switch name, options, _ := strings.Cut(field.Tag.Get("json"), ","); {
			case field.Anonymous && name == "":
				lines = append(lines, jsonSurface(path, field.Type, "")[1:]...)
			case field.IsExported() && name != "-":
				lines = append(lines, jsonSurface(path+"."+name+when(name == "", field.Name), field.Type, options)...)
			}
		}
		return lines
	case kind >= reflect.Int && kind <= reflect.Uint64:
		return line("integer")
	case kind == reflect.Float32 || kind == reflect.Float64:
		return line("number")
	default:
		return line(kind.String())
	}
}

// exportSurface lists what the packages under pkg/ export, as the compiler sees it.
func exportSurface(t *testing.T) (lines []string) {
	t.Helper()
	build, _ := debug.ReadBuildInfo() // With the test's own -race, nothing is compiled twice.
	race := slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	list := exec.Command("go", "list", fmt.Sprint("-race=", race), "-export", "-f", "{{.ImportPath}} {{.Export}}", "../../pkg/...")
	list.Stderr = os.Stderr
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	aliases := map[string]string{} // An internal type goes by the name under which it is exported.
	for _, entry := range captures(`(.+)`, string(out)) {
		path, file, _ := strings.Cut(entry, " ")
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) { return os.Open(file) }).Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				lines = append(lines, prefixed(shortPath(pkg)+"."+name, describeExport(object))...)
				if typeName, ok := object.(*types.TypeName); ok && typeName.IsAlias() {
					aliases[types.Unalias(object.Type()).String()] = shortPath(pkg) + "." + name
				}
			}
		}
	}
	internal := regexp.MustCompile(`[\w./]+/internal/[\w./]+`)
	for i, line := range lines {
		lines[i] = internal.ReplaceAllStringFunc(line, func(name string) string { return cmp.Or(aliases[name], name) })
	}
	return lines
}

func shortPath(pkg *types.Package) string {
	return strings.TrimPrefix(pkg.Path(), "github.com/lbctl/lbctl/pkg/")
}

func describeExport(object types.Object) (lines []string) {
	show := func(of types.Type) string { return types.TypeString(unnamed(of), shortPath) }
	of := object.Type()
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf(" const %s = %s", show(of), object.Val().ExactString())}
	case *types.Var:
		return []string{" var " + show(of)}
	case *types.Func:
		return []string{" " + show(of)}
	}
	if fields, ok := of.Underlying().(*types.Struct); ok {
		lines = []string{" struct"}
		for field := range fields.Fields() {
			if field.Exported() {
				lines = append(lines, "."+field.Name()+" field "+show(field.Type())+when(field.Embedded(), " embedded"))
			}
		}
	} else { // An interface is one line, since a new method breaks those who implement it.
		lines = []string{" type " + show(of.Underlying())}
	}
	for method := range types.NewMethodSet(types.NewPointer(of)).Methods() {
		if m := method.Obj(); m.Exported() {
			lines = append(lines, "."+m.Name()+when(types.NewMethodSet(of).Lookup(m.Pkg(), m.Name()) == nil, " pointer")+" method "+show(m.Type()))
		}
	}
	return lines
}

// unnamed drops the names of parameters and results, on which no caller depends.
func unnamed(of types.Type) types.Type {
	strip := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(token.NoPos, nil, "", unnamed(v.Type())))
		}
		return types.NewTuple(vars...)
	}
	switch of := of.(type) {
	case *types.Signature:
		return types.NewSignatureType(nil, nil, nil, strip(of.Params()), strip(of.Results()), of.Variadic())
	case *types.Interface:
		var methods []*types.Func
		for m := range of.Methods() {
			methods = append(methods, types.NewFunc(token.NoPos, m.Pkg(), m.Name(), unnamed(m.Type()).(*types.Signature)))
		}
		return types.NewInterfaceType(methods, nil)
	}
	return of
}
