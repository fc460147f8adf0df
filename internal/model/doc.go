// Package model has the nouns that lbctl's packages hand to each other. It does no I/O,
// and imports only the standard library.
//
// A VIP passes through them in this order. A source gives its Entry. The controller adds a
// Snapshot of what the Entry refers to, and package plan turns the two into a VIP. A forwarder
// applies that and returns an Outcome. An announcer then gets the VIP in an Announcement.
package model
