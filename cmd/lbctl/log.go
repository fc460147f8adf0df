package main

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
)

type logFlags struct{ level, format string }

func (l *logFlags) register(f *pflag.FlagSet) {
	f.StringVar(&l.level, "log-level", "info", "debug, info, warn or error")
	f.StringVar(&l.format, "log-format", "text", "text or json")
}

// logger also takes in client-go's log.
func (l *logFlags) logger(out io.Writer) (logger *slog.Logger, err error) {
	var level slog.Level
	if level.UnmarshalText([]byte(l.level)) != nil {
		return nil, fmt.Errorf("--log-level %q: use debug, info, warn or error", l.level)
	}
	switch options := (&slog.HandlerOptions{Level: level}); l.format {
	case "text":
		logger = slog.New(slog.NewTextHandler(out, options))
	case "json":
		logger = slog.New(slog.NewJSONHandler(out, options))
	default:
		return nil, fmt.Errorf("--log-format %q: use text or json", l.format)
	}
	klog.SetSlogLogger(logger)
	return logger, nil
}
