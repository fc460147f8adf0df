package host

import (
	"fmt"
	"net/netip"
	"testing"
)

// These values are a promise to other versions.
func TestTheTunnelsKeyAndIndex(t *testing.T) {
	state := Signatures{}.state(Association{To: netip.MustParseAddr("192.0.2.1"), Key: []byte("the first of the keys")})
	if got := fmt.Sprintf("%x %x", state.Spi, state.Auth.Key); got != "7a9ddb7e 8237368b90232d54d8901b47b9cf4bc7eaf404ab5c33bcb8d9fa62196f130339" {
		t.Error(got)
	}
}
