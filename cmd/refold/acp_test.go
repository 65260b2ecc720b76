package main

import "testing"

func TestTheOfficialACPClientDrivesTheBuiltBinary(t *testing.T) {
	t.Parallel()
	runNodeTests(t, "acp", "acp.test.mjs")
}
