// Package simulator tests whole agents on a fake clock, under faults that overlap.
//
// Each agent has the real sources, controller, announcer, policy and heartbeats. What they
// touch is modelled: the API server, the LAN, the kernel, the disk, keepalived, BIRD and a router. A seed
// decides a history of faults, and lbctl's promises are checked after every event in it.
// The contract tests hold the model of keepalived to the real one.
package simulator
