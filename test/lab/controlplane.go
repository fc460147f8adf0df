package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"
)

const (
	namespace  = "lbctl-system"
	api4, api6 = "192.0.2.254", "2001:db8::f:fe"
)

// controlPlane is etcd and an API server.
type controlPlane struct {
	api        *kubernetes.Clientset
	apiServer  *exec.Cmd // nil while it is down
	adminToken string
	// agentToken and agentArgs come from deploy/lbctl.yaml.
	agentToken string
	agentArgs  []string
}

func kubeconfig(host, token string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "lab",
"clusters": [{"name": "lab", "cluster": {"server": "https://%s:6443", "insecure-skip-tls-verify": true}}],
"users": [{"name": "lab", "user": {"token": %q}}],
"contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}]}`, host, token)
}

func (b *testbed) startControlPlane() error {
	token := rand.Text()
	b.adminToken = token
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	err = errors.Join(err,
		os.WriteFile(b.path("accounts.key"), key, 0o600),
		os.WriteFile(b.path("tokens.csv"), []byte(token+",admin,admin,system:masters\n"), 0o600),
		os.WriteFile(b.path("kubeconfig"), []byte(kubeconfig(api4, token)), 0o600),
		b.spawn("etcd", b.Command("etcd", "--data-dir", b.path("etcd"), "--unsafe-no-fsync", "--log-level", "warn",
			"--listen-client-urls", "http://127.0.0.1:2379", "--advertise-client-urls", "http://127.0.0.1:2379", "--listen-peer-urls", "http://127.0.0.1:2380")))
	if err != nil {
		return err
	}
	config := b.AdminConfig()
	config.QPS, config.Timeout, config.WarningHandler = -1, 5*time.Minute, rest.NoWarnings{}
	config.ContentType = "application/vnd.kubernetes.protobuf"
	if b.api, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	if err := b.startAPIServer(); err != nil {
		return err
	}
	return b.install()
}

// AdminConfig lets this process reach the API server as an admin.
func (b *testbed) AdminConfig() *rest.Config {
	transport := b.Transport()
	transport.ForceAttemptHTTP2 = true
	return &rest.Config{Host: "https://" + api4 + ":6443", BearerToken: b.adminToken, Transport: transport}
}

func (b *testbed) apiServerCommand(port int) *exec.Cmd {
	return b.Command("kube-apiserver", fmt.Sprint("--secure-port=", port),
		"--etcd-servers=http://127.0.0.1:2379", "--cert-dir="+b.path("certs"), "--bind-address=::", "--advertise-address="+api4,
		"--token-auth-file="+b.path("tokens.csv"), "--authorization-mode=RBAC", "--allow-privileged", "--shutdown-delay-duration=1h",
		"--service-account-issuer=https://lab", "--service-account-key-file="+b.path("accounts.key"), "--service-account-signing-key-file="+b.path("accounts.key"),
		"--service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112", "--endpoint-reconciler-type=none", "--delete-collection-workers=8", "--kubelet-preferred-address-types=InternalIP")
}

func (b *testbed) startAPIServer() error {
	b.apiServer = b.apiServerCommand(6443)
	if err := b.spawn("kube-apiserver", b.apiServer); err != nil {
		return err
	}
	return b.withLog("kube-apiserver", poll(3*time.Minute, func() error {
		return b.api.RESTClient().Get().AbsPath("/readyz").Do(context.Background()).Error()
	}))
}

// install applies deploy/lbctl.yaml. No kubelet runs its DaemonSet, but the
// lab's agents get its arguments and its ServiceAccount's rights.
func (b *testbed) install() error {
	if _, err := b.kubectl("apply", "-f", filepath.Join(Root(), "deploy/lbctl.yaml")); err != nil {
		return err
	}
	ctx, client := context.Background(), b.api
	daemonSet, err := client.AppsV1().DaemonSets(namespace).Get(ctx, "lbctl", metav1.GetOptions{})
	if err != nil {
		return err
	}
	pod := daemonSet.Spec.Template.Spec
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(30 * 24 * 3600))}}
	granted, err := client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, pod.ServiceAccountName, request, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	b.agentToken, b.agentArgs = granted.Status.Token, pod.Containers[0].Args
	return nil
}

func (b *testbed) kubectl(args ...string) (string, error) {
	out, err := b.Command("kubectl", append([]string{"--kubeconfig", b.path("kubeconfig"), "--cache-dir", WorkDir + "/cache"}, args...)...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %v: %w: %s", args, err, out)
	}
	return string(out), err
}

// Kubectl runs kubectl as an admin, and returns its output.
func (l *Lab) Kubectl(args ...string) string {
	l.T.Helper()
	out, err := l.kubectl(args...)
	l.must(err)
	return out
}

// StopAPIServer kills the API server. It is back for the next scenario.
func (l *Lab) StopAPIServer() {
	l.T.Helper()
	l.must(l.apiServer.Process.Kill())
	_ = l.apiServer.Wait() // reports the kill
	l.apiServer = nil
}

// StartAPIServer starts it again, and waits until it is ready.
func (l *Lab) StartAPIServer() {
	l.T.Helper()
	l.must(l.startAPIServer())
}

// FailAPIServersReadiness has one check of its /readyz fail for the rest of the scenario, while it serves as before.
func (l *Lab) FailAPIServersReadiness() {
	l.T.Helper()
	l.must(l.apiServer.Process.Signal(syscall.SIGTERM)) // It waits an hour before it shuts down.
	l.T.Cleanup(l.StopAPIServer)
	l.Eventually("/readyz fails", func() error {
		if l.api.RESTClient().Get().AbsPath("/readyz").Do(background).Error() == nil {
			return errors.New("it passes")
		}
		return nil
	})
}
