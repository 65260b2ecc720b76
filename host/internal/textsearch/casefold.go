package textsearch

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

const (
	wordSize = 8
	ones     = 0x0101010101010101
	highBits = 0x80 * ones

	// maxGrowth is the most bytes of folded text that one byte can become.
	maxGrowth = 3
)

// leadSet is a set of the bytes that start a character outside ASCII: 1 if such a character must be folded, and otherwise 0.
type leadSet [256]uint8

var (
	allLeads = leadSet(bytes.Repeat([]byte{1}, 256))
	// asciiLeads starts the characters whose forms have ASCII in them, such as é, ß and ﬁ.
	// No other can be part of a match for a phrase in ASCII, so most scripts are passed over quickly.
	asciiLeads = leadSet{0xC3: 1, 0xC4: 1, 0xC5: 1, 0xC6: 1, 0xC7: 1, 0xC8: 1, 0xCD: 1, 0xE1: 1, 0xE2: 1, 0xEF: 1}
)

func (s *leadSet) hasAnyOf(b *[wordSize]byte) bool {
	return s[b[0]]|s[b[1]]|s[b[2]]|s[b[3]]|s[b[4]]|s[b[5]]|s[b[6]]|s[b[7]] != 0
}

// appendFolded appends text in the form that is compared: case-folded and decomposed. Each character
// is folded by itself and other bytes are kept, so the bytes around a text do not change its form.
// A wide character that starts with none of leads may be left as it is.
func appendFolded(dst, text []byte, leads *leadSet) []byte {
	written := len(dst)
	dst = slices.Grow(dst, maxGrowth*len(text)+wordSize)
	dst = dst[:cap(dst)]
	for read := 0; read < len(text); {
		for read+wordSize < len(text) {
			word := binary.LittleEndian.Uint64(text[read:])
			if startsWideCharacter(word, binary.LittleEndian.Uint64(text[read+1:])) && leads.hasAnyOf((*[wordSize]byte)(text[read:])) {
				break
			}
			binary.LittleEndian.PutUint64(dst[written:], lowerASCII(word))
			read += wordSize
			written += wordSize
		}
		// Go through that word by characters, and further while characters that must be folded keep coming.
		for stop := read + wordSize; read < stop && read < len(text); {
			r, size := rune(text[read]), 1
			switch {
			case r < 0xC2:
			case r < 0xE0 && read+1 < len(text) && !utf8.RuneStart(text[read+1]):
				r = r&0x1F<<6 | rune(text[read+1]&0x3F)
				size = 2
			default:
				r, size = utf8.DecodeRune(text[read:])
			}
			if size == 1 {
				dst[written] = byte(lowerASCII(uint64(text[read])))
				read++
				written++
				continue
			}
			read += size
			if leads == &allLeads {
				stop = max(stop, read+2)
			}
			if form := shortForm(r); form != 0 {
				binary.LittleEndian.PutUint64(dst[written:], form)
				written += int(form >> 56)
			} else {
				written += copy(dst[written:], longForm(r))
			}
		}
	}
	return dst[:written]
}

// startsWideCharacter reports whether a character outside ASCII may start in any of eight bytes, given the
// eight that start one later. It has a first byte of 11xxxxxx and a second of 10xxxxxx, as little binary data does.
func startsWideCharacter(word, following uint64) bool {
	return word&(word<<1)&following&^(following<<1)&highBits != 0
}

// lowerASCII lowers each of eight bytes that is a capital letter.
func lowerASCII(word uint64) uint64 {
	low := word &^ highBits
	atLeastA, beyondZ := low+(0x80-'A')*ones, low+(0x80-'Z'-1)*ones
	isCapital := atLeastA &^ beyondZ &^ word & highBits
	return word | isCapital>>2
}

// The forms of the characters that have been met. A short form is up to
// seven bytes, little-endian, with their number in the highest byte.
var (
	shortForms [0x10000]atomic.Uint64
	longForms  [0x20000]atomic.Pointer[string]
)

// shortForm returns zero if the character's form is too long, or is not known yet.
func shortForm(r rune) uint64 {
	if int(r) >= len(shortForms) {
		return 0
	}
	return shortForms[r].Load()
}

func longForm(r rune) string {
	if int(r) >= len(longForms) {
		return norm.NFD.String(string(r)) // Nothing beyond the first two planes has a letter case.
	}
	if form := longForms[r].Load(); form != nil {
		return *form
	}
	// Lowering first keeps Cherokee, whose two cases the folding would swap, in one case.
	form := norm.NFD.String(cases.Fold().String(strings.ToLower(norm.NFD.String(string(r)))))
	longForms[r].Store(&form)
	if len(form) < wordSize && int(r) < len(shortForms) {
		packed := [wordSize]byte{wordSize - 1: byte(len(form))}
		copy(packed[:], form)
		shortForms[r].Store(binary.LittleEndian.Uint64(packed[:]))
	}
	return form
}
