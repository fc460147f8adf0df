package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

// The schema has the config's fields, and leaves their values to "lbctl check". Any of them may be a list.
func TestTheChartsSchemaKnowsTheConfig(t *testing.T) {
	const path = "../../deploy/helm/lbctl/values.schema.json"
	type object = map[string]any
	ref := func(name string) object { return object{"$ref": "#/definitions/" + name} }
	definitions := map[string]object{}
	for _, line := range configSurface("config", "%s") {
		if strings.Contains(line, ": ") {
			continue
		}
		dot := strings.LastIndex(line, ".")
		parent := line[:dot]
		if definitions[parent] == nil {
			definitions[parent] = object{"additionalProperties": false, "properties": object{}, "items": ref(parent)}
			if dot := strings.LastIndex(parent, "."); dot > 0 {
				definitions[parent[:dot]]["properties"].(object)[parent[dot+1:]] = ref(parent)
			}
		}
		definitions[parent]["properties"].(object)[line[dot+1:]] = true
	}

	var schema object
	if err := json.Unmarshal([]byte(read(t, path)), &schema); err != nil {
		t.Fatal(err)
	}
	schema["definitions"] = definitions
	want, _ := json.MarshalIndent(schema, "", "  ")
	if want = append(want, '\n'); *update {
		if err := os.WriteFile(path, want, 0o644); err != nil {
			t.Fatal(err)
		}
	} else if read(t, path) != string(want) {
		t.Errorf("%s is out of date; run \"go test ./cmd/lbctl -update\"", path)
	}
}
