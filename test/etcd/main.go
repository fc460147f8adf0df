// Command etcd is the lab's etcd. It has a module of its own so that lbctl
// does not depend on etcd. Packaged builds (3.4) are too old for the API
// server's watches.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() { etcdmain.Main(os.Args) }
