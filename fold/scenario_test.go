package fold_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the expected lines of the scenarios")

// TestScenarios plays each script in testdata. Under every line, indented, is
// the answer and the events that must come of it; the intake pair is left out.
// An id that the script did not name is printed as the position where it first appears.
func TestScenarios(t *testing.T) {
	scripts, _ := filepath.Glob("testdata/*.txt")
	if len(scripts) == 0 {
		t.Fatal("no scenarios")
	}
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(script)
			if err != nil {
				t.Fatal(err)
			}
			got := play(t, string(want))
			if *update {
				err = os.WriteFile(script, []byte(got), 0o644)
			} else if diff := cmp.Diff(string(want), got); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
			if err != nil {
				t.Fatal(err)
			}
		})
	}
}

func play(t *testing.T, script string) string {
	var played strings.Builder
	var d *driver
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, "    ") {
			continue
		}
		played.WriteString(line)
		if strings.HasPrefix(line, "start") {
			d = newDriver(t)
		}
		if line != "\n" && line[0] != '#' {
			for _, result := range d.run(line) {
				played.WriteString("    " + result + "\n")
			}
		}
	}
	return played.String()
}
