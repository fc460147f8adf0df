package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/agent"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/source/legacy"
)

func serviceLBCommand() *cobra.Command {
	var (
		o                                           agent.ServiceLBOptions
		logs                                        logFlags
		tcpServices, algorithm, certificate, pageAt string
		dry, syslog                                 bool
	)
	cmd := &cobra.Command{
		Use:     "service-loadbalancer",
		Short:   "Serve every Service at /NAME on this node's address, as service-loadbalancer did",
		Example: "  lbctl service-loadbalancer --namespace shop --tcp-services mysql:3306",
		Hidden:  true,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			logger, err := logs.logger(cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			if o.TCPServices, err = legacy.ParseTCPServices(tcpServices); err != nil {
				return fmt.Errorf("--tcp-services: %w", err)
			}
			if o.Scheduler, err = legacy.ParseAlgorithm(algorithm); err != nil {
				return fmt.Errorf("--balance-algorithm: %w", err)
			}
			if status := o.Site.NoRoute.Status; status < 200 || status > 599 {
				return fmt.Errorf("--default-return-code %d: use 200 to 599", status)
			}
			if o.Site.NoRoute.Page, err = readPage(cmd.Context(), pageAt); err != nil {
				return fmt.Errorf("--error-page: %w", err)
			}
			if certificate != "" {
				o.Site.Certificates, o.Site.HSTS = []string{certificate}, true
			}
			for _, name := range []string{"cfg", "ssl-ca-cert"} {
				if cmd.Flags().Changed(name) {
					logger.Warn("this flag has no effect; see docs/migration.md", "flag", name)
				}
			}
			if dry {
				o.Dry = cmd.OutOrStdout()
			} else if syslog {
				o.AccessLog = os.Stdout
			}
			o.NodeName = nodeName()
			ctx, stop := untilSignal(cmd)
			defer stop()
			return agent.RunServiceLB(ctx, o, logger)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&o.Namespace, "namespace", "", "the only `NAMESPACE` whose Services are served")
	f.StringVar(&o.TargetService, "target-service", "", "`NAME` of the only Service that is served")
	f.StringVar(&tcpServices, "tcp-services", "", "`NAME:PORT,...` to serve as plain TCP on that port")
	f.BoolVar(&o.ViaClusterIP, "forward-services", false, "send to the ClusterIP rather than to the pods")
	f.StringVar(&algorithm, "balance-algorithm", "roundrobin", "roundrobin, leastconn, first or source")
	f.Uint16Var(&o.Site.Port, "http-port", 80, "`PORT` of plain HTTP")
	f.Uint16Var(&o.Site.StatsPort, "stats-port", 1936, "`PORT` of HAProxy's statistics, or 0 for none")
	f.StringVar(&certificate, "ssl-cert", "", "PEM `FILE` that turns on port 443")
	f.StringVar(&pageAt, "error-page", "", "`URL` of the page for requests that fit no Service")
	f.IntVar(&o.Site.NoRoute.Status, "default-return-code", 404, "its `STATUS`")
	f.BoolVar(&dry, "dry", false, "print HAProxy's config, and exit")
	f.BoolVar(&syslog, "syslog", false, "log each request to standard output")
	f.StringVar(&o.Kubeconfig, "kubeconfig", "", "kubeconfig `FILE` (default: the Pod's service account, else kubectl's)")
	f.StringVar(&o.APIServer, "server", "", "`URL` of the API server")
	f.DurationVar(&o.DrainTimeout, "drain-timeout", 2*time.Minute, "how long a pod that is no longer listed keeps its connections")
	f.StringVar(&o.HTTPAddress, "http-address", ":8081", "`ADDRESS` of /healthz, /readyz and /metrics")
	logs.register(f)
	ignoreFlags(f, []string{"use-kubernetes-cluster-service"}, []string{"cfg", "ssl-ca-cert"})
	return cmd
}

// readPage reads a file: or http: URL, once.
func readPage(ctx context.Context, url string) (string, error) {
	if url == "" {
		return "", nil
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment}
	transport.RegisterProtocol("file", http.NewFileTransport(http.Dir("/")))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Client{Transport: transport, Timeout: 30 * time.Second}).Do(request)
	if err != nil {
		return "", fmt.Errorf("%w; give a URL like file:///etc/404.html", err)
	}
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(io.LimitReader(response.Body, model.MaxPage+1))
	if err == nil && (response.StatusCode != http.StatusOK || len(page) > model.MaxPage || strings.Contains(string(page), "\x00")) {
		err = fmt.Errorf("%s answers %q with %d bytes; it must have a text of up to %d", url, response.Status, len(page), model.MaxPage)
	}
	return string(page), err
}
