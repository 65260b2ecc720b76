package main

import "testing"

func TestTheOfficialSDKDrivesTheBuiltBinary(t *testing.T) {
	t.Parallel()
	runNodeTests(t, "sdk", "sdk.test.mjs")
}
