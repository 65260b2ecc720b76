package main

import "testing"

func TestRmByLabelErasesOneCustomer(t *testing.T) {
	t.Parallel()
	u := storeUser{t, shortHome(t), ""}
	erased := []string{
		u.sessionOf("run", "--label", "customer=north", "one"),
		u.sessionOf("run", "--label", "customer=north", "two"),
	}
	kept := u.sessionOf("run", "--label", "customer=south", "three")

	u.run(2, "", "rm", "--label", "customer=north") // nobody has confirmed it
	u.prints("one", "show", erased[0])

	u.run(0, "", "rm", "--yes", "--label", "customer=north")
	for _, session := range erased {
		u.run(1, "", "show", session)
	}
	u.prints(`^$`, "ls", "--json", "--label", "customer=north")
	u.prints("three", "show", kept)
}
