package lab

// agentFlags come before those that a scenario gives an agent.
var agentFlags string

// AllowForEmulation keeps a slow guest from passing for a fault, so that a scenario
// in which nothing may move does not assert the speed of the machine.
func AllowForEmulation() error {
	if !Emulated() {
		return nil
	}
	// An emulator can stall for a third of a second, which at 100 ms is a dead holder.
	agentFlags = "--vrrp-interval 300ms"
	// One ksoftirqd is the switches and the network stacks of all hosts at once. If it
	// waited its turn behind one node's busy programs, the other nodes would look dead.
	_, err := new(Host).Try("renice -n -20 -p $(pgrep ksoftirqd)")
	return err
}
