package lab

import "fmt"

const busConfig = `<busconfig>
  <type>system</type>
  <listen>unix:path=/run/dbus/system_bus_socket</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
  </policy>
</busconfig>`

// These are the settings that docs/failures.md gives for firewalld.
const (
	publicZone = `<zone>
  <protocol value="vrrp"/>
  <port port="9412" protocol="udp"/>
  <port port="80" protocol="tcp"/>
</zone>`
	trustedZone = `<zone target="ACCEPT"><source address="10.244.0.0/16"/><forward/></zone>`
)

// StartBus starts a D-Bus system bus on the node.
func (n *Node) StartBus() {
	n.lab.T.Helper()
	n.WriteFile("/run/bus.conf", busConfig)
	n.Start("mkdir -p /run/dbus; exec dbus-daemon --nofork --nopidfile --nosyslog --config-file /run/bus.conf")
	n.Await("test -S /run/dbus/system_bus_socket")
}

// StartFirewalld starts Debian's firewalld on the node's bus, and waits until it runs.
func (n *Node) StartFirewalld() *Process {
	n.lab.T.Helper()
	files := binary("tools/firewalld")
	n.Sh("mkdir -p /run/firewalld-config/zones; cp '%s/etc/firewalld/'*.* /run/firewalld-config", files)
	n.WriteFile("/run/firewalld-config/zones/public.xml", publicZone)
	n.WriteFile("/run/firewalld-config/zones/trusted.xml", trustedZone)
	p := n.Start("exec /usr/bin/python3 '%[1]s/usr/sbin/firewalld' --nofork --nopid --log-target console --system-config /run/firewalld-config --default-config '%[1]s/usr/lib/firewalld'", files)
	n.lab.Eventually("firewalld runs", func() error {
		if _, err := n.Try("%s org.freedesktop.DBus.Properties.Get string:org.fedoraproject.FirewallD1 string:state | grep RUNNING", callFirewalld); err != nil {
			return fmt.Errorf("%w\n%s", err, p.Output())
		}
		return nil
	})
	return p
}

const callFirewalld = "dbus-send --system --print-reply --reply-timeout=100000 --dest=org.fedoraproject.FirewallD1 /org/fedoraproject/FirewallD1"

// CallFirewalld calls a method, as firewall-cmd does.
func (n *Node) CallFirewalld(method string) {
	n.lab.T.Helper()
	n.Sh("%s org.fedoraproject.FirewallD1.%s", callFirewalld, method)
}
