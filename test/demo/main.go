// Command lab runs the demo, and gives access to a demo lab that was left up.
package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/lbctl/lbctl/test/lab"
)

const usage = `usage:
  bin/lab demo [--keep] [--bgp]
  bin/lab kubectl ARGS...     kubectl, as an admin
  bin/lab curl ARGS...        curl, from the client outside the cluster
  bin/lab HOST COMMAND...     any command on a node or pod, such as: node1 ipvsadm -Ln
  bin/lab logs NODE           an agent's log
  bin/lab down                remove the lab`

func main() {
	args := os.Args[1:]
	bgp := len(args) > 1 && args[0] == "demo" && args[len(args)-1] == "--bgp"
	if bgp {
		args = args[:len(args)-1]
	}
	switch {
	case slices.Equal(args, []string{"demo"}):
		lab.Main(func() int { return demo(false, bgp) })
	case slices.Equal(args, []string{"demo", "--keep"}) && lab.Inside():
		lab.Main(func() int { return demo(true, bgp) })
	case slices.Equal(args, []string{"demo", "--keep"}):
		os.Exit(startKept())
	case slices.Equal(args, []string{"down"}):
		exitOn(down())
	case len(args) < 2:
		exitOn(fmt.Errorf("%s", usage))
	case lab.Inside():
		os.Exit(visit(args))
	default:
		exitOn(enter(args))
	}
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
