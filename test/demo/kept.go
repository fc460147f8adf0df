package main

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/test/lab"
)

const (
	// staying is the last line of a demo that stays up.
	staying     = "(the lab runs in the background)"
	visitSocket = lab.WorkDir + "/visit.sock"
)

func pidFile() string { return filepath.Join(lab.Root(), "bin/lab.pid") }

// keptPID returns the first process of the lab that is up.
func keptPID() (int, error) {
	text, _ := os.ReadFile(pidFile())
	pid, _ := strconv.Atoi(string(text))
	// The number may have been reused, but only our process sees this socket.
	if _, err := os.Stat(fmt.Sprintf("/proc/%d/root%s", pid, visitSocket)); err != nil {
		return 0, errors.New("no lab is up, or you are not root; \"make demo KEEP=1\" starts one")
	}
	return pid, nil
}

// startKept runs the demo, and returns while its lab goes on.
func startKept() int {
	if _, err := keptPID(); err == nil {
		exitOn(down())
	}
	// Through a pipe, so that the lab does not keep the caller's output open.
	from, to, err := os.Pipe()
	exitOn(err)
	cmd := lab.Isolated()
	cmd.Stdout, cmd.Stderr = to, to
	detach, printed := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(printed)
		for lines := bufio.NewScanner(from); lines.Scan(); {
			if fmt.Println(lines.Text()); lines.Text() == staying {
				close(detach)
				return
			}
		}
	}()
	code := lab.Supervise(cmd, detach)
	_ = to.Close()
	<-printed
	if code == 0 {
		exitOn(os.WriteFile(pidFile(), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600))
	}
	return code
}

func down() error {
	pid, err := keptPID()
	if err != nil {
		return err
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	if err := unix.PidfdSendSignal(process, syscall.SIGKILL, nil, 0); err != nil {
		return err
	}
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, 10_000) // until it has ended
	fmt.Println("the lab is gone")
	return os.Remove(pidFile())
}

// enter runs this program again in the kept lab's namespaces.
func enter(args []string) error {
	pid, err := keptPID()
	if err != nil {
		return err
	}
	nsenter, err := exec.LookPath("nsenter")
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	command := append([]string{"nsenter", "--target", strconv.Itoa(pid), "--net", "--mount", "--pid", "--wd=.", self}, args...)
	return syscall.Exec(nsenter, command, lab.Environment())
}

// Visits runs commands for bin/lab on the kept lab's hosts.
type Visits struct{ lab *lab.Lab }

// Visit is the outcome of one command.
type Visit struct {
	Output string
	Failed bool
}

// Run takes "logs NODE" or "HOST COMMAND...".
func (v Visits) Run(args []string, result *Visit) error {
	var names []string
	for i, n := range v.lab.Nodes {
		if args[0] == "logs" && args[1] == n.Name {
			result.Output = n.Agent().Output()
			return nil
		}
		for _, h := range []*lab.Host{n.Host, v.lab.Pods[i].Host} {
			if names = append(names, h.Name); h.Name == args[0] {
				script := ""
				for _, word := range args[1:] {
					script += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
				}
				output, err := h.Try("%s", script)
				*result = Visit{output, err != nil}
				return nil
			}
		}
	}
	return fmt.Errorf("no such host; there are %s", strings.Join(names, ", "))
}

// AsClient returns the command that runs a program on the client's side.
func (v Visits) AsClient(args []string, command *[]string) error { //nolint:unparam // net/rpc wants it.
	*command = v.lab.Command(args[0], args[1:]...).Args
	return nil
}

func stayUp(l *lab.Lab) int {
	listener, err := net.Listen("unix", visitSocket)
	exitOn(errors.Join(err, rpc.Register(Visits{l})))
	fmt.Println(staying)
	rpc.Accept(listener)
	return 1
}

// visit runs a command from inside the kept lab's namespaces.
func visit(args []string) int {
	client, err := rpc.Dial("unix", visitSocket)
	exitOn(err)
	if args[0] == "kubectl" || args[0] == "curl" {
		var command []string
		exitOn(client.Call("Visits.AsClient", args, &command))
		program, err := exec.LookPath(command[0])
		exitOn(err)
		exitOn(syscall.Exec(program, command, os.Environ()))
	}
	var result Visit
	exitOn(client.Call("Visits.Run", args, &result))
	if fmt.Print(result.Output); result.Failed {
		return 1
	}
	return 0
}
