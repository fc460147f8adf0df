package keepalived

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
)

// version is what keepalived on PATH says of its version and of how it was built. It is empty if that fails.
var version = sync.OnceValue(func() string {
	out, _ := exec.Command("keepalived", "--version").CombinedOutput()
	return string(out)
})

// AcceptsAnyAnchor reports whether keepalived obeys an advert whose Anchor is
// not its own, as those from 2.3.3 on do. It says yes if it cannot tell.
func AcceptsAnyAnchor() bool { return acceptsAnyAnchor(version()) }

// pidFlags returns the flags that move the pid files of the children that never run. Newer versions lock those
// too, and do not start if another keepalived has. A flag exists only if its child has been built in.
func pidFlags(version string, f files) (flags []string) {
	_, options, _ := strings.Cut(version, "Config options:")
	for _, option := range strings.Fields(options) {
		if name := map[string]string{"LVS": "checkers", "BFD": "bfd"}[option]; name != "" {
			flags = append(flags, "--"+name+"_pid", f.path(name+".pid"))
		}
	}
	return flags
}

func acceptsAnyAnchor(version string) bool {
	var major, minor, patch int
	_, err := fmt.Sscanf(version, "Keepalived v%d.%d.%d", &major, &minor, &patch)
	return err != nil || slices.Compare([]int{major, minor, patch}, []int{2, 3, 3}) >= 0
}
