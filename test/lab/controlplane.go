package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/keyutil"
)

const (
	// Kubeconfig has the rights of an admin.
	Kubeconfig = WorkDir + "/kubeconfig"
	namespace  = "lbctl-system"
	api4, api6 = "192.0.2.254", "2001:db8::f:fe"
)

var controlPlane struct {
	client     *kubernetes.Clientset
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

func startControlPlane() error {
	token := rand.Text()
	controlPlane.adminToken = token
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	err = errors.Join(err,
		os.WriteFile(WorkDir+"/accounts.key", key, 0o600),
		os.WriteFile(WorkDir+"/tokens.csv", []byte(token+",admin,admin,system:masters\n"), 0o600),
		os.WriteFile(Kubeconfig, []byte(kubeconfig(api4, token)), 0o600),
		spawn("etcd", exec.Command("etcd", "--data-dir", WorkDir+"/etcd", "--unsafe-no-fsync", "--log-level", "warn",
			"--listen-client-urls", "http://127.0.0.1:2379", "--advertise-client-urls", "http://127.0.0.1:2379", "--listen-peer-urls", "http://127.0.0.1:2380")))
	if err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", Kubeconfig)
	if err != nil {
		return err
	}
	config.QPS, config.Timeout, config.WarningHandler = -1, 5*time.Minute, rest.NoWarnings{}
	config.ContentType = "application/vnd.kubernetes.protobuf"
	if controlPlane.client, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	if err := startAPIServer(); err != nil {
		return err
	}
	return install()
}

func apiServerCommand(port int) *exec.Cmd {
	return exec.Command("kube-apiserver", fmt.Sprint("--secure-port=", port),
		"--etcd-servers=http://127.0.0.1:2379", "--cert-dir="+WorkDir+"/certs", "--bind-address=::", "--advertise-address="+api4,
		"--token-auth-file="+WorkDir+"/tokens.csv", "--authorization-mode=RBAC", "--allow-privileged",
		"--service-account-issuer=https://lab", "--service-account-key-file="+WorkDir+"/accounts.key", "--service-account-signing-key-file="+WorkDir+"/accounts.key",
		"--service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112", "--endpoint-reconciler-type=none", "--delete-collection-workers=8", "--kubelet-preferred-address-types=InternalIP")
}

func startAPIServer() error {
	controlPlane.apiServer = apiServerCommand(6443)
	if err := spawn("kube-apiserver", controlPlane.apiServer); err != nil {
		return err
	}
	return withLog("kube-apiserver", poll(3*time.Minute, func() error {
		return controlPlane.client.RESTClient().Get().AbsPath("/readyz").Do(context.Background()).Error()
	}))
}

// install applies deploy/lbctl.yaml. No kubelet runs its DaemonSet, but the
// lab's agents get its arguments and its ServiceAccount's rights.
func install() error {
	if _, err := kubectl("apply", "-f", filepath.Join(Root(), "deploy/lbctl.yaml")); err != nil {
		return err
	}
	ctx, client := context.Background(), controlPlane.client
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
	controlPlane.agentToken, controlPlane.agentArgs = granted.Status.Token, pod.Containers[0].Args
	return nil
}

func kubectl(args ...string) (string, error) {
	out, err := exec.Command("kubectl", append([]string{"--kubeconfig", Kubeconfig, "--cache-dir", WorkDir + "/cache"}, args...)...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %v: %w: %s", args, err, out)
	}
	return string(out), err
}

// Kubectl runs kubectl as an admin, and returns its output.
func (l *Lab) Kubectl(args ...string) string {
	l.T.Helper()
	out, err := kubectl(args...)
	l.must(err)
	return out
}

// StopAPIServer kills the API server. It is back for the next scenario.
func (l *Lab) StopAPIServer() {
	l.T.Helper()
	l.must(controlPlane.apiServer.Process.Kill())
	_ = controlPlane.apiServer.Wait() // reports the kill
	controlPlane.apiServer = nil
}

// StartAPIServer starts it again, and waits until it is ready.
func (l *Lab) StartAPIServer() {
	l.T.Helper()
	l.must(startAPIServer())
}
