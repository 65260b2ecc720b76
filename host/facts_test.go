package host_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

var (
	lashlang   = host.RlmSessionConfig{Dialect: new(fold.Lashlang)}
	typescript = host.RlmSessionConfig{Dialect: new(fold.TypeScript)}
	markdown   = host.RlmSessionConfig{FinalAnswerFormat: &fold.FinalAnswerFormat{Kind: fold.Markdown}}
	rawValue   = host.RlmSessionConfig{FinalAnswerFormat: &fold.FinalAnswerFormat{Kind: fold.RawFinalValue}}
	natural    = host.RlmSessionConfig{Termination: &fold.Termination{Kind: fold.Natural}}
	finish     = host.RlmSessionConfig{Termination: &fold.Termination{Kind: fold.FinishRequired}}

	provider = fold.Fact[string]{Plugin: "acme", Name: "provider"}
)

func jsonOf(value any) string { return string(must(json.Marshal(value))) }

func stating(configs ...host.RlmSessionConfig) host.PluginOptions {
	facts := fold.Facts{}
	for _, config := range configs {
		maps.Copy(facts, config.Facts())
	}
	return host.PluginOptions{fold.RlmPluginID: facts}
}

func (w *world) wantFacts(got host.Summary, want ...host.RlmSessionConfig) {
	w.Helper()
	if diff := cmp.Diff(stating(want...), got.RlmSessionConfig().Options()); diff != "" {
		w.Fatalf("the facts differ (-want +got):\n%s", diff)
	}
}

func (w *world) setIfUnset(s *host.Session, configs ...host.RlmSessionConfig) error {
	return w.try(s, host.SetFactsIfUnset{Plugins: stating(configs...)})
}

func (w *world) resumeStating(id host.ID, configs ...host.RlmSessionConfig) (*host.Session, error) {
	return w.Resume(w.Context(), id, host.OpenOptions{Plugins: stating(configs...)})
}

// storedWith stores a session that recorded just these RLM facts, as no open of this release would.
func (w *world) storedWith(config host.RlmSessionConfig) host.ID {
	id := host.NewID()
	events := []event.Event{&event.SessionCreated{Session: id, Mode: event.PromptUnmatched}, &event.CommandReceived{Command: id, Method: "session/start"}}
	for fact, value := range config.Facts() {
		events = append(events, &event.FactPinned{Plugin: fold.RlmPluginID, Fact: fact, Value: value})
	}
	w.ok(w.Import(w.Context(), id, nil, func(yield func(eventlog.Record, error) bool) {
		for i, e := range append(events, &event.CommandSettled{Command: id, Outcome: event.Accepted}) {
			yield(eventlog.Record{Record: event.Record{Seq: event.Seq(i + 1), Event: e}, Commit: 1}, nil)
		}
	}))
	return id
}

func TestFactsAreReadAsRecordedAndAbsenceIsNotTheDefault(t *testing.T) {
	inWorld(t, func(w *world) {
		w.wantFacts(w.read(w.storedWith(host.RlmSessionConfig{})).Summary)
		w.wantFacts(w.start().Summary(), lashlang, markdown)
		w.wantFacts(w.startWith(stating(natural)).Summary(), lashlang, markdown, natural)
	})
}

func TestFactsCanBeReadBeforeOpeningWithoutALease(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.startWith(stating(typescript, finish)).ID()
		w.settle()
		before := w.files()
		if w.wantFacts(w.beside().read(id).Summary, typescript, markdown, finish); !maps.Equal(before, w.files()) {
			t.Error("reading changed a file")
		}
	})
}

func TestAStatedFactIsWrittenOnlyWhereUnsetAndRestatingIsANoop(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.start()
		for range 2 {
			w.ok(w.setIfUnset(s, lashlang, markdown, finish))
			w.wantFacts(s.Summary(), lashlang, markdown, finish)
		}
		if pins := facts[*event.FactPinned](w, w.view(s)); len(pins) != 3 {
			t.Errorf("the log has %d pins, want each once", len(pins))
		}
	})
}

func TestADifferentValueIsATypedConflictThatCarriesBothValues(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.startWith(stating(finish))
		for _, want := range []host.RlmSessionConfigConflict{
			{Fact: fold.DialectFact, Recorded: lashlang, Requested: typescript},
			{Fact: fold.FinalAnswerFormatFact, Recorded: markdown, Requested: rawValue},
			{Fact: fold.TerminationFact, Recorded: finish, Requested: natural},
		} {
			id, command := host.NewID(), host.SetFactsIfUnset{Plugins: want.Requested.Options()}
			for range 2 { // The second is a replay, from the ledger.
				_, err := s.Submit(w.Context(), id, command)
				if diff := cmp.Diff(&want, refused[*host.RlmSessionConfigConflict](w, err)); diff != "" {
					t.Error(diff)
				}
			}
		}
	})
}

func TestTheConflictIsTheOnlySourceOfItsProse(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		written := w.setIfUnset(s, typescript)
		for _, err := range []error{written, errorOf(w.restarted().resumeStating(s.ID(), typescript))} {
			if conflict := refused[*host.RlmSessionConfigConflict](w, err); err.Error() != conflict.Error() {
				t.Errorf("%q is not the conflict's own %q", err, conflict)
			}
		}
	})
}

func TestARequestIsAllOrNothing(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.start()
		both := stating(rawValue, finish)
		both["acme"] = provider.Is("eu")
		w.rejected(event.RlmConfigConflict, w.try(s, host.SetFactsIfUnset{Plugins: both}))
		if pins := s.Summary().Pins; len(pins) != 2 {
			t.Errorf("a refused request left %v", pins)
		}
	})
}

func TestAReopenThatNamesNoFormatDoesNotResetIt(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.startWith(stating(rawValue)).ID()
		w.wantFacts(w.restarted().resume(id).Summary(), lashlang, rawValue)
	})
}

func TestStatingOnlyTheDialectDoesNotResetTheTermination(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.startWith(stating(typescript, finish)).ID()
		w.wantFacts(must(w.restarted().resumeStating(id, typescript)).Summary(), typescript, markdown, finish)
	})
}

func TestAConflictAtOpenHasNoFallbackAndLeavesTheLogAndTheLease(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.startWith(stating(typescript))
		w.turns(s, "cut short")
		w = w.killed()
		before := w.files()
		insisting := w.beside(func(s *setup) { s.Plugins = lashlang.Options() })
		w.rejected(event.RlmConfigConflict, errorOf(w.resumeStating(s.ID(), rawValue)))
		w.rejected(event.RlmConfigConflict, errorOf(insisting.Resume(w.Context(), s.ID(), host.OpenOptions{})))
		w.rejected(event.RlmConfigConflict, errorOf(insisting.Fork(w.Context(), s.ID(), host.ForkOptions{})))
		if !maps.Equal(before, w.files()) {
			t.Error("a refused open changed a file")
		}
		w.beside().resume(s.ID())
	}, unpooled)
}

func TestAnOpenAssertsNothingThatItDoesNotState(t *testing.T) {
	inWorld(t, func(w *world) {
		mixed := map[host.ID]fold.Dialect{w.start().ID(): fold.Lashlang, w.startWith(stating(typescript)).ID(): fold.TypeScript}
		w = w.restarted()
		for id, dialect := range mixed {
			w.resume(id)
			if built := w.puppet.bindings[len(w.puppet.bindings)-1]; built.Session != id || built.Dialect != dialect {
				t.Errorf("the runner was built for %+v, want %s", built, dialect)
			}
		}
	})
}

func TestTheRunnerIsBuiltOncePerOpen(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.turns(s, "one")
		w.reply("done")
		w.turns(w.resume(s.ID()), "two")
		if len(w.puppet.bindings) != 1 {
			t.Errorf("it was built %d times", len(w.puppet.bindings))
		}
	})
}

func TestOnAnOpenSessionTheDialectIsComparedWithTheRunningOneAndNeverWritten(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.resume(w.storedWith(natural))
		for _, err := range []error{w.setIfUnset(s, typescript), errorOf(w.resumeStating(s.ID(), typescript))} {
			if conflict := refused[*host.RlmSessionConfigConflict](w, err); *conflict.Recorded.Dialect != fold.Lashlang {
				t.Errorf("got %v", conflict)
			}
		}
		w.ok(w.setIfUnset(s, lashlang))
		w.wantFacts(s.Summary(), natural)
		// The engine underneath is wider: a session that is not yet open can still state it.
		w.wantFacts(must(w.restarted().resumeStating(s.ID(), typescript)).Summary(), typescript, natural)
	})
}

func TestDefaultsFillOnlyASessionThatHasRecordedNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.wantFacts(w.resume(w.storedWith(host.RlmSessionConfig{})).Summary(), lashlang, markdown)
		w.wantFacts(w.resume(w.storedWith(typescript)).Summary(), typescript)
	})
}

func TestPinsAreDurableWhenTheCallReturnsEvenWithNoTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.startWith(stating(typescript))
		w.wantFacts(w.killed().read(s.ID()).Summary, typescript, markdown)
		w.ok(w.setIfUnset(s, finish))
		w.wantFacts(w.killed().read(s.ID()).Summary, typescript, markdown, finish)
	})
}

func TestAChildGetsItsParentsDialectThroughTheGuard(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		child := host.StartOptions{Parent: w.startWith(stating(typescript, finish)).ID()}
		w.wantFacts(must(w.Start(w.Context(), child)).Summary(), typescript, rawValue)
		child.Plugins = stating(lashlang)
		w.rejected(event.RlmConfigConflict, errorOf(w.Start(w.Context(), child)))
	})
}

func TestAnEmbeddersFactHasTheSameGuard(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.startWith(host.PluginOptions{"acme": provider.Is("eu")}).ID()
		w = w.restarted()
		_, err := w.Resume(w.Context(), id, host.OpenOptions{Plugins: host.PluginOptions{"acme": provider.Is("us")}})
		want := fold.FactConflict{Plugin: "acme", Fact: "provider", Recorded: `"eu"`, Requested: `"us"`}
		if got := refused[*fold.FactConflict](w, err); *got != want || *provider.In(w.read(id).Pins) != "eu" {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestSchemasCompareAsJSONValues(t *testing.T) {
	inWorld(t, func(w *world) {
		requiring := func(schema string) host.RlmSessionConfig {
			return host.RlmSessionConfig{Termination: &fold.Termination{Kind: fold.FinishRequired, Schema: []byte(schema)}}
		}
		s := w.startWith(stating(requiring(`{"maximum":9007199254740993,"title":"é","minimum":-0.50}`)))
		w.ok(w.setIfUnset(s, requiring(`{ "minimum": -5E-1, "title": "\u00e9", "maximum": 9007199254740993.0 }`)))
		w.rejected(event.RlmConfigConflict, w.setIfUnset(s, requiring(`{"maximum":9007199254740992,"title":"é","minimum":-0.5}`)))
		if schema := s.Summary().RlmSessionConfig().Termination.Schema; !strings.Contains(string(schema), "9007199254740993") {
			t.Errorf("the schema became %s", schema)
		}
	})
}

func TestAnUnknownValueKeyOrNullIsInvalidAndNeverADefault(t *testing.T) {
	inWorld(t, func(w *world) {
		local := filepath.Join(w.dir, "schema.json")
		w.ok(os.WriteFile(local, []byte("{}"), 0o600))
		for _, facts := range []fold.Facts{
			{"dialect": `"cobol"`}, {"dialect": `null`}, {"dialect": `{`}, {"Dialect": `"lashlang"`},
			{"finalAnswerFormat": `"markdown"`}, {"finalAnswerFormat": `{"Kind":"markdown"}`},
			{"finalAnswerFormat": `{"kind":"custom"}`}, {"finalAnswerFormat": `{"kind":"markdown","guidance":"x"}`},
			{"termination": `{"kind":"natural","schema":{}}`}, {"termination": `{"kind":"finishRequired","schema":null}`},
			{"termination": `{"kind":"finishRequired","schema":{"type":"nonsense"}}`},
			{"termination": event.JSON(`{"kind":"finishRequired","schema":{"$ref":"file://` + local + `"}}`)},
		} {
			_, err := w.Start(w.Context(), host.StartOptions{OpenOptions: host.OpenOptions{Plugins: host.PluginOptions{fold.RlmPluginID: facts}}})
			if _ = refused[*fold.InvalidError](w, err); len(w.list().Sessions) > 0 {
				t.Fatalf("%v made a session", facts)
			}
		}
	})
}

func TestHostWinsSettingsAreReplacedByAnOpenThatStatesThem(t *testing.T) {
	inWorld(t, func(w *world) {
		first := host.OpenOptions{Model: "small", Settings: event.Settings{TurnBudget: 3, Prompt: new("Be brief.")}}
		id := must(w.Start(w.Context(), host.StartOptions{OpenOptions: first})).ID()
		second := host.OpenOptions{Model: "large", Settings: event.Settings{TurnBudget: 9, Generation: &event.Generation{Temperature: new(0.0)}}}
		w = w.restarted()
		must(w.Resume(w.Context(), id, second))
		w = w.killed()
		w.turns(w.resume(id), "go")
		want := event.Settings{TurnBudget: 9, Prompt: first.Settings.Prompt, Generation: second.Settings.Generation}
		if step := w.step(); step.Model != "large" || !cmp.Equal(step.Settings, want) {
			t.Errorf("the runner got %s and %s", step.Model, jsonOf(step.Settings))
		}
	})
}

func TestTheHostsModelIsStatedAtEveryOpenUnlessAClientHasChosen(t *testing.T) {
	model := func(name string) option { return func(s *setup) { s.Model = name } }
	inWorld(t, func(w *world) {
		following, choosing := w.start(), w.start()
		w.submit(choosing, host.SetModel{Model: "chosen"})
		for _, host := range []string{"next", ""} {
			w = w.killed(model(host))
			for s, want := range map[event.ID]string{following.ID(): "next", choosing.ID(): "chosen"} {
				if w.turns(w.resume(s), "go"); w.step().Model != want {
					t.Errorf("on a host whose model is %q, the runner got %q, want %q", host, w.step().Model, want)
				}
			}
		}
	}, model("first"), ending)
}
