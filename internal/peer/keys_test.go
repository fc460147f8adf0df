package peer

import (
	"encoding/json"
	"testing"
	"time"
)

func TestBothKeysCountOnlyDuringAChange(t *testing.T) {
	next := []byte("fedcba9876543210")
	for _, old := range [][]byte{nil, key} {
		before := Keys{}.With(old, time.Now())
		for began, changing := range map[time.Duration]bool{0: true, changeTime: false} {
			keys := before.With(next, time.Now().Add(-began))
			if _, _, err := keys.decode(encode([]byte("{}"), 1, old)); (err == nil) != changing {
				t.Errorf("from %q, after %s: %v", old, began, err)
			}
			if _, _, err := before.decode(encode([]byte("{}"), 1, keys.toward(before.id()))); (err == nil) != (changing || old == nil) { // With no key, any signature passes.
				t.Errorf("to %q, after %s: %v", old, began, err)
			}
			if _, _, err := keys.decode(encode([]byte("{}"), 1, keys.toward(keys.id()))); err != nil {
				t.Error(err)
			}
		}
	}
}

// This text is a promise to later versions. Never update it.
func TestTheStoredKeys(t *testing.T) {
	text, err := json.Marshal(Keys{}.With([]byte("a"), time.Time{}).With([]byte("b"), time.Unix(0, 0).UTC()))
	if string(text) != `{"current":"Yg==","previous":"YQ==","until":"1970-01-02T00:00:00Z","known":true}` {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestAnUnfinishedChangeKeepsTheKeyThatAllHave(t *testing.T) {
	midway := Keys{}.With([]byte("a"), time.Now()).With([]byte("b"), time.Now())
	for next, want := range map[string]string{"c": "a", "a": "b", "b": "a"} {
		if got := midway.With([]byte(next), time.Now()).Previous; string(got) != want {
			t.Errorf("on to %s: it keeps %s", next, got)
		}
	}
}
