package sim

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const absent = "(absent)"

// afterCuts writes the file "f" in many worlds, cuts the power, and returns each content that it is found with.
func afterCuts(t *testing.T, write func(fs *faultyFS, path string) error) []string {
	t.Helper()
	found := map[string]bool{}
	for seed := range uint64(60) {
		fs := &faultyFS{medium: newMedium(t.TempDir(), rand.New(rand.NewPCG(seed, 0)))}
		path := filepath.Join(fs.path, "f")
		if err := errors.Join(write(fs, path), fs.powerCut()); err != nil {
			t.Fatal(err)
		}
		data, err := os.ReadFile(path)
		if err != nil {
			data = []byte(absent)
		}
		found[string(data)] = true
	}
	return slices.Sorted(maps.Keys(found))
}

func store(fs *faultyFS, path, data string) error {
	return errors.Join(fs.WriteFile(path, []byte(data)), fs.Sync(path), fs.Sync(filepath.Dir(path)))
}

func TestACutKeepsWhatIsSyncedAndMayHarmTheRest(t *testing.T) {
	found := afterCuts(t, func(fs *faultyFS, path string) error {
		return errors.Join(store(fs, path, "old"), fs.WriteAt(path, 0, []byte("oldnew")))
	})
	for _, content := range found {
		if !strings.HasPrefix(content, "old") {
			t.Errorf("found %q, which has lost synced bytes", content)
		}
	}
	for _, want := range []string{"old", "oldn", "oldnew", "old\x00\x00\x00"} {
		if !slices.Contains(found, want) {
			t.Errorf("no cut left %q; found %q", want, found)
		}
	}
}

func TestANameNeedsItsDirectorySynced(t *testing.T) {
	found := afterCuts(t, func(fs *faultyFS, path string) error {
		return errors.Join(fs.WriteFile(path, []byte("data")), fs.Sync(path))
	})
	if want := []string{absent, "data"}; !slices.Equal(found, want) {
		t.Errorf("found %q, want %q", found, want)
	}
}

func TestAnUnsyncedRenameIsWholeOrUndone(t *testing.T) {
	found := afterCuts(t, func(fs *faultyFS, path string) error {
		return errors.Join(store(fs, path, "old"), store(fs, path+".new", "new"), fs.Rename(path+".new", path))
	})
	if want := []string{"new", "old"}; !slices.Equal(found, want) {
		t.Errorf("found %q, want %q", found, want)
	}
}

func TestOnlyWritingAgainMendsAFailedSync(t *testing.T) {
	for _, rewrite := range []bool{false, true} {
		found := afterCuts(t, func(fs *faultyFS, path string) error {
			err := errors.Join(store(fs, path, "old"), fs.WriteAt(path, 3, []byte("new")))
			if fs.arm(ioError, 0, 0); !errors.Is(fs.Sync(path), errInjected) {
				t.Fatal("the armed sync did not fail")
			}
			if rewrite {
				err = errors.Join(err, fs.WriteAt(path, 3, []byte("new")))
			}
			return errors.Join(err, fs.Sync(path))
		})
		if safe := slices.Equal(found, []string{"oldnew"}); safe != rewrite {
			t.Errorf("with a rewrite: %t, found %q", rewrite, found)
		}
	}
}
