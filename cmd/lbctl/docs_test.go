package main

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/lbctl/lbctl/internal/agent"
	"github.com/lbctl/lbctl/internal/config"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// The scenarios try the chart's values.
func TestEveryExampleInTheDocsLoads(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	configs, commands := 0, 0
	for _, path := range append(pages, "../../README.md") {
		page := read(t, path)
		for _, example := range captures("(?s)```yaml\n(.*?)```", page) {
			if strings.HasPrefix(example, "# values.yaml") {
				continue
			}
			configs++
			if r := config.ParseAny([]byte(example)); len(r.Errors) > 0 || len(r.VIPs)+len(r.Pools)+len(r.BGP.Peers) == 0 {
				t.Errorf("%s: %v in\n%s", path, r.Errors, example)
			}
		}
		for _, line := range captures(`(?m)(?:^|^\$ | -- )(?:lbctl|kubectl lb) ([^#<\n]*)`, strings.Join(captures("(?s)```(?:sh|console)\n(.*?)```", page), "")) {
			commands++
			cmd, rest, err := rootCommand().Find(strings.Fields(line))
			if err = errors.Join(err, cmd.ParseFlags(rest), cmd.ValidateArgs(cmd.Flags().Args())); err != nil {
				t.Errorf("%s: lbctl %s: %v", path, line, err)
			}
		}
		for _, link := range captures(`\]\(([^):]+)\)`, page) {
			file, anchor, _ := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = read(t, filepath.Join(filepath.Dir(path), file))
			}
			if anchor != "" && !regexp.MustCompile("(?im)^#+ "+strings.ReplaceAll(anchor, "-", ".")+"$").MatchString(target) {
				t.Errorf("%s: %s leads nowhere", path, link)
			}
		}
	}
	if configs == 0 || commands == 0 {
		t.Errorf("found %d configs and %d commands", configs, commands)
	}
}

func TestTheDocsHaveEveryCommandFlagAndCode(t *testing.T) {
	has := func(page, text string) {
		if !strings.Contains(read(t, "../../docs/"+page), "`"+text) {
			t.Errorf("%s lacks %s", page, text)
		}
	}
	for _, cmd := range rootCommand().Commands() {
		if !cmd.Hidden {
			has("commands.md", "lbctl "+cmd.Name())
		}
	}
	runCommand(&agent.Options{}).Flags().VisitAll(func(f *pflag.Flag) { has("commands.md", "--"+f.Name+"`") })
	for _, code := range captures(`Code = "(\w+)"`, read(t, "../../internal/model/problem/problem.go")) {
		has("troubleshooting.md", code+"`")
	}
}
