package chat

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

const (
	separator        = "__"
	maxToolNameBytes = 64
	maxPrefixBytes   = 48 // leaves a tool room for a few letters and a digest
	digestBytes      = 4
)

var (
	notInName = regexp.MustCompile(`[^\w-]`)
	underline = regexp.MustCompile(`_+`)
)

// toolName returns <server>__<tool>, changed as little as the API allows. It
// depends on nothing else, so a recorded call keeps its meaning as servers come and go.
func toolName(server, tool string) string {
	prefix := toolPrefix(server) + separator
	room := maxToolNameBytes - len(prefix)
	return prefix + distinct(tool, slug(tool, room), room)
}

// toolPrefix neither holds the separator nor runs into it, so a tool's name has
// one reading, and the rule files__* covers no server but files.
func toolPrefix(server string) string {
	safe := strings.TrimSuffix(underline.ReplaceAllString(slug(server, maxPrefixBytes), "_"), "_")
	return distinct(server, safe, maxPrefixBytes)
}

// slug returns at most limit of the characters that the API allows in a name.
func slug(name string, limit int) string {
	name = notInName.ReplaceAllString(name, "_")
	return name[:min(len(name), limit)]
}

// distinct marks safe with a digest of name, if they differ.
func distinct(name, safe string, limit int) string {
	if safe == name {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	mark := fmt.Sprintf("-%x", sum[:digestBytes])
	return slug(safe, limit-len(mark)) + mark
}
