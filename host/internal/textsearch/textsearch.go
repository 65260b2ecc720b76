// Package textsearch finds a phrase in text, whatever the letter case of either,
// and whether their accents are composed or not.
package textsearch

import (
	"bytes"
	"encoding/json"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// chunkSize is how much text is folded at a time, so that a search needs little memory.
const chunkSize = 32 << 10

// Phrase is text to look for. It is safe for concurrent use.
type Phrase struct {
	folded   []byte
	composed []byte   // folded, in normal form C
	leads    *leadSet // of the characters that can be part of a match
	escapes  []byte   // starts each JSON escape that could stand for a part of the phrase
}

// New returns the phrase for text, which must be UTF-8 and not empty.
func New(text string) *Phrase {
	p := &Phrase{folded: appendFolded(nil, []byte(text), &allLeads), leads: &allLeads, escapes: []byte(`\u`)}
	if utf8.RuneCount(p.folded) == len(p.folded) {
		p.leads = &asciiLeads
	}
	p.composed = norm.NFC.Bytes(p.folded)
	if strings.ContainsAny(text, "\"\\/\b\f\n\r\t") {
		p.escapes = []byte(`\`)
	}
	return p
}

// In reports whether text contains the phrase. "cafe" is not in "café".
func (p *Phrase) In(text string) bool {
	return p.search([]byte(text), p.endsOnWholeCharacter)
}

// InJSON reports whether the phrase is in the text of a JSON value, or in one of the strings that it encodes.
func (p *Phrase) InJSON(text string) bool {
	if p.In(text) {
		return true
	}
	if !strings.Contains(text, string(p.escapes)) {
		return false
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	for {
		token, err := decoder.Token()
		if err != nil {
			return false
		}
		if value, isString := token.(string); isString && p.In(value) {
			return true
		}
	}
}

// MayBeIn takes text that is mixed with binary data, such as an encoded commit. If it reports
// false, neither In nor InJSON is true of any text in data, which then need not be decoded.
func (p *Phrase) MayBeIn(data []byte) bool {
	return bytes.Contains(data, p.escapes) || p.search(data, func([]byte) bool { return true })
}

// endsOnWholeCharacter reports whether a match leaves its last letter as it is, given the text from the match on.
func (p *Phrase) endsOnWholeCharacter(match []byte) bool {
	next, size := utf8.DecodeRune(match[len(p.folded):])
	return next < utf8.RuneSelf || bytes.HasPrefix(norm.NFC.Bytes(match[:len(p.folded)+size]), p.composed)
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// search folds data a chunk at a time, and reports whether it has a match that accept takes.
func (p *Phrase) search(data []byte, accept func(match []byte) bool) bool {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	window := (*buffer)[:0]
	for len(data) > 0 {
		end := min(len(data), max(chunkSize, len(p.folded)))
		for extra := 0; extra < utf8.UTFMax && end < len(data) && !utf8.RuneStart(data[end]); extra++ {
			end++
		}
		window = appendFolded(window, data[:end], p.leads)
		*buffer = window
		data = data[end:]

		// A match at the very end of the window waits for the character after it.
		searched := window
		if len(data) > 0 {
			searched = window[:len(window)-1]
		}
		for at := 0; ; at++ {
			skip := bytes.Index(searched[at:], p.folded)
			if skip < 0 {
				break
			}
			at += skip
			if accept(window[at:]) {
				return true
			}
		}
		overlap := window[max(0, len(window)-len(p.folded)):]
		window = append(window[:0], overlap...)
	}
	return false
}
