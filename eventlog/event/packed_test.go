package event

import (
	"strconv"
	"testing"
)

func TestAPackerGivesEachValueItsOwnData(t *testing.T) {
	var packer Packer
	for i := range 4 * maxRemembered {
		for _, prompt := range []string{"the same prompt", "prompt " + strconv.Itoa(i)} {
			data, err := packer.Pack(prompt)
			if err != nil {
				t.Fatal(err)
			}
			var got string
			if err := (&Packed{Data: data}).Unpack(&got); err != nil || got != prompt {
				t.Fatalf("%q is unpacked as %q, %v", prompt, got, err)
			}
		}
		if len(packer.recent) > maxRemembered {
			t.Fatalf("it remembers %d results, want at most %d", len(packer.recent), maxRemembered)
		}
	}
}
