package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"github.com/lbctl/lbctl/internal/model/problem"
)

// format is the value of --output.
type format string

var formats = []string{"json", "yaml", "wide"}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "FORMAT" }

func (f *format) Set(text string) error {
	if !slices.Contains(formats, text) {
		return errors.New("use json, yaml or wide")
	}
	*f = format(text)
	return nil
}

func (f *format) register(cmd *cobra.Command) {
	cmd.Flags().VarP(f, "output", "o", "json, yaml or wide")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

// print writes value as data, or else has show write it for people. With found set, it ends in errFound.
func (f format) print(out io.Writer, value any, found bool, show func(*printer)) (err error) {
	var text []byte
	switch f {
	case "json":
		text, err = json.MarshalIndent(value, "", "  ")
		text = append(text, '\n')
	case "yaml":
		text, err = yaml.Marshal(value)
	default:
		p := &printer{wide: f == "wide", colour: isTerminal(out) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
		show(p)
		text = []byte(p.String())
	}
	if err == nil {
		_, err = out.Write(text)
	}
	if err == nil && found {
		return errFound
	}
	return err
}

func isTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

type colour string

const red, green, yellow colour = "31", "32", "33"

var stateColours = map[string]colour{"ok": green, "out": yellow, "skipped": yellow, "broken": red, "failed": red, "<none>": red}

type printer struct {
	strings.Builder
	wide, colour bool
}

// paint also blanks control characters, which a Service's owner could have put in a message.
func (p *printer) paint(c colour, text string) string {
	text = strings.Map(func(r rune) rune { return map[bool]rune{false: r, true: ' '}[unicode.IsControl(r)] }, text)
	if !p.colour || c == "" {
		return text
	}
	return fmt.Sprintf("\x1b[%sm%s\x1b[0m", c, text)
}

func (p *printer) line(c colour, text string) { p.WriteString(p.paint(c, text) + "\n") }

// paragraph starts a new one.
func (p *printer) paragraph() {
	if p.Len() > 0 {
		p.WriteString("\n")
	}
}

// table aligns rows as kubectl does. text/tabwriter would count the colours as width.
func (p *printer) table(rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range rows {
		line := ""
		for i, cell := range row {
			line += p.paint(stateColours[cell], cell) + strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell)+3)
		}
		p.WriteString(strings.TrimRight(line, " ") + "\n")
	}
}

func (p *printer) problems(list []problem.Problem) {
	for _, found := range list {
		p.WriteString(p.paint(red, string(found.Code)) + " ")
		p.line("", found.Subject+when(found.Node != "", " (seen on "+found.Node+")")+": "+found.Message)
	}
}
