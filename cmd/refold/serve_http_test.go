package main

import "testing"

func TestTheOfficialAGUIClientDrivesTheBuiltBinary(t *testing.T) {
	t.Parallel()
	runNodeTests(t, "agui", "agui.test.mjs")
}
