package textsearch

import (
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

// appendFolded appends text in the form that is compared: case-folded and decomposed. Each character
// is folded by itself and other bytes are kept, so the bytes around a text do not change its form.
func appendFolded(dst, text []byte) []byte {
	written := len(dst)
	dst = slices.Grow(dst, maxGrowth*len(text)+wordSize)
	dst = dst[:cap(dst)]
	for read := 0; read < len(text); {
		for read+wordSize < len(text) {
			word := binary.LittleEndian.Uint64(text[read:])
			if startsWideCharacter(word, binary.LittleEndian.Uint64(text[read+1:])) {
				break
			}
			binary.LittleEndian.PutUint64(dst[written:], lowerASCII(word))
			read, written = read+wordSize, written+wordSize
		}
		// Go on by characters for as long as wide ones keep coming.
		for stop := read + wordSize; read < stop && read < len(text); {
			r, size := rune(text[read]), 1
			switch {
			case r < 0xC2:
			case r < 0xE0 && read+1 < len(text) && !utf8.RuneStart(text[read+1]):
				r, size = r&0x1F<<6|rune(text[read+1]&0x3F), 2
			default:
				r, size = utf8.DecodeRune(text[read:])
			}
			if size == 1 {
				dst[written] = byte(lowerASCII(uint64(text[read])))
				read, written = read+1, written+1
				continue
			}
			read += size
			stop = max(stop, read+2)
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
