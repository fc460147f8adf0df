//go:build lab

package bench

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"testing"

	"github.com/lbctl/lbctl/test/lab"
)

var manyConnections = flag.Int("connections", 100_000, "how many TestAJoinerServesManyConnections opens")

// echoServer needs no memory of its own for a connection, and sends no keepalives.
const echoServer = `ulimit -n 1000000; exec python3 - <<END
import os, select, socket
listener, events = socket.create_server(("", 9000), backlog=4096), select.epoll()
events.register(listener, select.EPOLLIN)
while True:
    for fd, _ in events.poll():
        if fd == listener.fileno():
            events.register(listener.accept()[0].detach(), select.EPOLLIN)
        elif byte := os.read(fd, 1):
            os.write(fd, byte)
        else:
            os.close(fd)
END`

// echoClient uses its connections, 100 at a time, for each line that it reads. It prints how many have failed.
const echoClient = `
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
address, count, all = (sys.argv[1], int(sys.argv[2])), int(sys.argv[3]), []
def fails(do):
    try:
        return not do()
    except OSError:
        return True
for _ in sys.stdin:
    failed = 0
    for first in range(0, count, 100):
        while len(all) < min(count, first + 100):
            all.append(socket.create_connection(address, 60))
        sent = [s for s in all[first:first + 100] if not fails(lambda: s.send(b"x"))]
        failed += len(all[first:first + 100]) - sum(not fails(lambda: s.recv(1)) for s in sent)
    print(failed, flush=True)
`

// startEchoClient returns a function that has it use its connections. One process may lack the descriptors for all.
func startEchoClient(l *lab.Lab, port, count int) (use func() (failed int)) {
	cmd := l.Command("python3", "-c", echoClient, vip, fmt.Sprint(port), fmt.Sprint(count))
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		l.T.Fatalf("%v", err)
	}
	l.T.Cleanup(func() { _, _ = in.Close(), cmd.Wait() })
	answers := bufio.NewReader(out)
	return func() (failed int) {
		_, _ = io.WriteString(in, "\n")
		if _, err := fmt.Fscanln(answers, &failed); err != nil {
			l.T.Fatalf("the client of port %d has failed: %v", port, err)
		}
		return failed
	}
}

func TestAJoinerServesManyConnections(t *testing.T) {
	group = "dsr"
	const perPort = 10_000
	l := lab.New(t, lab.Options{Nodes: 2})
	l.Switch("modprobe nf_conntrack; sysctl -w net.netfilter.nf_conntrack_max=1000000 fs.file-max=1000000")
	var (
		ports   = []lab.Port{lab.HTTP}
		clients []func() int
	)
	for left := *manyConnections; left > 0; left -= perPort {
		port := 1000 + len(clients)
		ports, clients = append(ports, lab.Port{Protocol: "TCP", Number: int32(port), Target: 9000}), append(clients, startEchoClient(l, port, min(left, perPort)))
	}
	useAll := func() (failed float64) {
		for _, use := range clients {
			failed += float64(use())
		}
		return failed
	}
	for _, p := range l.Pods {
		p.Start(echoServer)
		p.Await("ss -ltn | grep :9000")
	}
	l.Service("web", l.Pods, ports...)
	l.Configure(lab.Data{vip: "web:DSR"})
	l.StartAgents("--vrrp-interval=1s") // The load takes all that the emulator has.
	l.Client.Answers(web+"/client", "192.0.2.200")
	if failed := useAll(); failed > 0 {
		t.Fatalf("%v connections have failed before any move", failed)
	}
	first, joiner := l.Holder(vip), l.AddNode()
	joiner.StartAgent("--vrrp-interval=1s")
	joiner.Await("lbctl move %s", vip)
	name := fmt.Sprint(*manyConnections, " connections move to a new node")
	record(name+": lost", "%", 0, 100*useAll()/float64(*manyConnections))
	for i, n := range []*lab.Node{joiner, first, l.Others(first)[0]} {
		who := []string{"the new holder", "the former holder, with half the pods", "the node with the other half"}[i]
		record("then, on "+who+": the agent", "MiB", noTarget, n.Metric("process_resident_memory_bytes")/(1<<20))
		record("then, on "+who+": conntrack's entries", "MiB", noTarget, slab(n, "nf_conntrack", "conntrack -C"))
		record("then, on "+who+": IPVS's entries", "MiB", noTarget, slab(n, "ip_vs_conn", "ipvsadm -Ln | awk '/->/ {sum += $5 + $6} END {print sum}'"))
	}
}

// slab returns the MiB that some of a kernel cache's objects take. The script prints how many.
func slab(n *lab.Node, cache, script string) float64 {
	var count, size float64
	_, _ = fmt.Sscan(n.Sh("%s; cat /sys/kernel/slab/%s/slab_size", script, cache), &count, &size) // Sh has checked that both ran.
	return count * size / (1 << 20)
}
