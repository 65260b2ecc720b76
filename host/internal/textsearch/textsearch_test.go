package textsearch

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestIn(t *testing.T) {
	for _, c := range []struct {
		phrase, text string
		want         bool
	}{
		{"überweisung", "about the ÜBERWEISUNG of May", true},
		{"über", "U\u0308ber", true},
		{"U\u0308ber", "über", true},
		{"strasse", "Hauptstraße", true},
		{"ΟΔΟΣ", "οδος", true},
		{"посылка", "ГДЕ ПОСЫЛКА?", true},
		{"한국", "\u1112\u1161\u11ab\u1100\u116e\u11a8", true},
		{"ก", "กุ", true},
		{"cafe", "café and cafe", true},
		{"cafe", "café", false},
		{"uber", "über", false},
		{"하", "한", false},
		{"`{", "@[ @[ @[ @[ @[", false},
		{"a", "", false},
	} {
		if got := New(c.phrase).In(c.text); got != c.want {
			t.Errorf("%q in %q: %t", c.phrase, c.text, got)
		}
	}
}

func TestEveryLetterMatchesItsOtherCases(t *testing.T) {
	for r := range rune(unicode.MaxRune) {
		if other := unicode.SimpleFold(r); other != r && !New(string(r)).In(string(other)) {
			t.Errorf("%U does not match %U", r, other)
		}
	}
}

func TestEscapesInJSONAreRead(t *testing.T) {
	const text = `{"memo":"\u00dcberweisung\n\"May\"","order":1e999}`
	for _, phrase := range []string{"überweisung", "ung\n\"may", "1e999"} {
		if p := New(phrase); !p.InJSON(text) || !p.MayBeIn([]byte(text)) {
			t.Errorf("%q is not found", phrase)
		}
	}
}

func TestAMatchMayCrossAChunk(t *testing.T) {
	phrase := New("éclair cafe")
	for padding := chunkSize - 20; padding < chunkSize+4; padding++ {
		text := strings.Repeat("x", padding) + "ÉCLAIR CAFE"
		if !phrase.In(text) || !phrase.In(text+"!") || phrase.In(text+"\u0301") {
			t.Errorf("wrong answer after %d bytes", padding)
		}
	}
}

func TestBinaryDataAroundATextNeverHidesIt(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	noise := func() (data []byte) {
		for range rng.IntN(24) {
			data = append(data, byte(rng.Uint32()))
		}
		return data
	}
	letters := []rune("aZ éÜßЖж한ſK𐐀")
	for range 20_000 {
		var text []byte
		for range 1 + rng.IntN(12) {
			text = utf8.AppendRune(text, letters[rng.IntN(len(letters))])
		}
		data := append(append(noise(), text...), noise()...)
		if !New(strings.ToUpper(string(text))).MayBeIn(data) {
			t.Fatalf("%q is not found in %q", text, data)
		}
	}
	if New("chargeback").MayBeIn([]byte("\xc1\x02charge\xa4back")) {
		t.Error("found a word that is not there")
	}
}

func TestNoCharacterOutgrowsItsRoom(t *testing.T) {
	for r := range rune(0x30000) {
		if form := longForm(r); utf8.ValidRune(r) && len(form) > maxGrowth*utf8.RuneLen(r) {
			t.Errorf("%U becomes %d bytes", r, len(form))
		}
	}
}

func TestEveryCharacterWithASCIIInItsFormIsFoldedForAnASCIIPhrase(t *testing.T) {
	for r := rune(utf8.RuneSelf); r < 0x30000; r++ {
		hasASCII := strings.ContainsFunc(longForm(r), func(part rune) bool { return part < utf8.RuneSelf })
		if hasASCII && asciiLeads[string(r)[0]] == 0 {
			t.Errorf("%U is passed over", r)
		}
	}
	const padding = "Клиент спрашивает, где "
	if phrase := New("strasse cafe"); !phrase.In(padding+"Straße café? Straße cafe "+padding) || phrase.In(padding+"Straße cafe\u0301"+padding) {
		t.Error("wrong answer among characters that are passed over")
	}
}

func BenchmarkMayBeIn(b *testing.B) {
	for name, sentence := range map[string]string{
		"english": "The customer asks where the parcel is. ", "russian": "Клиент спрашивает, где посылка. ", "chinese": "客户询问包裹在哪里。",
	} {
		b.Run(name, func(b *testing.B) {
			data, phrase := []byte(strings.Repeat(sentence, 10_000)), New("chargeback")
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				phrase.MayBeIn(data)
			}
		})
	}
}
