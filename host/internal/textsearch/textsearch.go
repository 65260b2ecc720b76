// Package textsearch finds a phrase in text, whatever the letter case of either,
// and whether their accents are composed or not.
package textsearch

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// chunkSize is how much text is folded at a time, so that a search needs little memory.
const chunkSize = 32 << 10

// Phrase is text to look for. It is safe for concurrent use.
type Phrase struct {
	folded   []byte
	composed []byte // folded, in normal form C
	escapes  []byte // starts each JSON escape that could stand for a part of the phrase
}

// New returns the phrase for text, which must be UTF-8 and not empty.
func New(text string) *Phrase {
	p := &Phrase{folded: appendFolded(nil, []byte(text)), escapes: []byte(`\u`)}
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
		window = appendFolded(window, data[:end])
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

// appendFolded appends text in the form that is compared: case-folded and decomposed. Each character
// is folded by itself and other bytes are kept, so the bytes around a text do not change its form.
func appendFolded(dst, text []byte) []byte {
	const wordSize, ones = 8, 0x0101010101010101
	const highBits = 0x80 * ones
	dst = slices.Grow(dst, len(text))
	for len(text) > 0 {
		// Take eight bytes at once if no character outside ASCII starts in them. Such a character
		// has a first byte of 11xxxxxx and a second of 10xxxxxx, which binary data seldom has.
		for len(text) > wordSize {
			word, following := binary.LittleEndian.Uint64(text), binary.LittleEndian.Uint64(text[1:])
			if word&(word<<1)&following&^(following<<1)&highBits != 0 {
				break
			}
			low := word &^ highBits
			isUpper := (low + (0x80-'A')*ones) &^ (low + (0x80-'Z'-1)*ones) &^ word & highBits
			dst = binary.LittleEndian.AppendUint64(dst, word|isUpper>>2)
			text = text[wordSize:]
		}
		for stop := max(0, len(text)-wordSize); len(text) > stop; {
			r, size := utf8.DecodeRune(text)
			switch {
			case size > 1:
				dst = append(dst, foldRune(r)...)
			case 'A' <= r && r <= 'Z':
				dst = append(dst, text[0]+'a'-'A')
			default:
				dst = append(dst, text[0])
			}
			text = text[size:]
		}
	}
	return dst
}

// foldedRunes holds the form of each character of the first two planes, once it has been met.
var foldedRunes [0x20000]atomic.Pointer[string]

func foldRune(r rune) string {
	if int(r) >= len(foldedRunes) {
		return norm.NFD.String(string(r)) // Nothing beyond those planes has a letter case.
	}
	if folded := foldedRunes[r].Load(); folded != nil {
		return *folded
	}
	// Lowering first keeps Cherokee, whose two cases the folding would swap, in one case.
	folded := norm.NFD.String(cases.Fold().String(strings.ToLower(norm.NFD.String(string(r)))))
	foldedRunes[r].Store(&folded)
	return folded
}
