package msp

import (
	"strings"
	"testing"
)

func TestAMemberOfTheWrongTypeIsNamed(t *testing.T) {
	for params, want := range map[string]string{
		`{"input":[{"text":1}]}`: "params.input.0.text cannot be a JSON number",
		`{"workspaceRoots":5}`:   "params.workspaceRoots cannot be a JSON number",
		`{"workspaceRoots":[5]}`: "params.workspaceRoots.0 cannot be a JSON number",
	} {
		if err := decodeParams([]byte(params), new(turnStartParams)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", params, err, want)
		}
	}
}
