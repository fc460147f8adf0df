package lab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// insideVariable is set, to the project's root, for a process in the lab.
const insideVariable = "LBCTL_LAB_ROOT"

// Inside reports whether this process is in the lab's namespaces.
func Inside() bool { return os.Getenv(insideVariable) != "" }

// Root returns the project's folder.
func Root() string {
	if Inside() {
		return os.Getenv(insideVariable)
	}
	program, _ := os.Executable()
	here, _ := os.Getwd()
	for _, dir := range []string{filepath.Dir(program), here} {
		for ; len(dir) > 1; dir = filepath.Dir(dir) {
			if _, err := os.Stat(filepath.Join(dir, "test", "setup.sh")); err == nil {
				return dir
			}
		}
	}
	return here
}

// Environment returns that of a process in the lab: the tools are on its PATH,
// and it uses no proxy, since it could reach none.
func Environment() []string {
	env := []string{insideVariable + "=" + Root(), "PATH=" + binary("tools/bin") + ":" + os.Getenv("PATH") + ":/usr/sbin:/sbin"}
	for _, setting := range os.Environ() {
		name, _, _ := strings.Cut(strings.ToUpper(setting), "=")
		if name != "PATH" && name != "KUBECONFIG" && !strings.HasSuffix(name, "_PROXY") {
			env = append(env, setting)
		}
	}
	return env
}

// Isolated returns a command that runs this program again, as PID 1 of new PID,
// mount and network namespaces. No packet can leave them, and when that process
// ends, however it ends, the kernel takes the whole lab away with it.
func Isolated() *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = Environment()
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET, Setsid: true}
	return cmd
}

// Supervise starts cmd and waits until it ends or detach is closed. On Ctrl-C
// it kills cmd. It returns the exit code for this process.
func Supervise(cmd *exec.Cmd, detach <-chan struct{}) int {
	runtime.LockOSThread() // for Pdeathsig, which follows the thread
	if detach == nil {
		cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	if err := cmd.Start(); err != nil {
		fmt.Fprintf(os.Stderr, "cannot make the lab's namespaces (%v): run as root\n", err)
		return 1
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-detach:
		return 0
	case <-interrupted:
		_ = cmd.Process.Kill()
		<-ended
		fmt.Fprintln(os.Stderr, "\ninterrupted; the lab is gone")
		return 130
	case err := <-ended:
		if err != nil {
			return 1
		}
		return 0
	}
}

// Main runs body in the lab's namespaces, and exits. Call it from TestMain or main.
func Main(body func() int) {
	if !Inside() {
		var output strings.Builder
		cmd := Isolated()
		cmd.Stdout = io.MultiWriter(os.Stdout, &output)
		code := Supervise(cmd, nil)
		fmt.Print(recap(output.String()))
		os.Exit(code)
	}
	if err := settle(); err != nil {
		fmt.Fprintln(os.Stderr, "the lab did not start:", err)
		os.Exit(1)
	}
	os.Exit(body())
}

// settle gives the new namespaces their own /proc and /run.
func settle() error {
	if !exists(binary("labd")) || !exists(binary("lbctl")) {
		return errors.New("bin/labd or bin/lbctl is missing; run \"make lab\"")
	}
	if os.Getpid() != 1 {
		return errors.New("not in the lab's namespaces; unset " + insideVariable)
	}
	if err := unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
		return err
	}
	return errors.Join(unix.Mount("proc", "/proc", "proc", 0, ""), unix.Mount("tmpfs", "/run", "tmpfs", 0, ""), os.Mkdir(WorkDir, 0o700))
}
