package mcp

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"github.com/refold/refold/projections"
)

const (
	separator      = "__"
	maxPrefixBytes = 48 // leaves a tool room for a few letters and a digest
	digestBytes    = 4
)

var (
	notInName   = regexp.MustCompile(`[^\w-]`)
	underscores = regexp.MustCompile(`_+`)
)

// toolName returns <server>__<tool>, changed as little as model APIs allow. It
// depends on nothing else, so a recorded call keeps its meaning as servers come and go.
func toolName(server, tool string) string {
	prefix := toolPrefix(server) + separator
	room := projections.MaxToolNameBytes - len(prefix)
	return prefix + withDigest(tool, slug(tool, room), room)
}

// toolPrefix neither holds the separator nor runs into it, so a tool's name has
// one reading, and the rule files__* covers no server but files.
func toolPrefix(server string) string {
	safe := strings.TrimSuffix(underscores.ReplaceAllString(slug(server, maxPrefixBytes), "_"), "_")
	return withDigest(server, safe, maxPrefixBytes)
}

// slug returns at most limit of the characters that model APIs allow in a name.
func slug(name string, limit int) string {
	name = notInName.ReplaceAllString(name, "_")
	return name[:min(len(name), limit)]
}

// withDigest marks safe with a digest of name, if they differ.
func withDigest(name, safe string, limit int) string {
	if safe == name {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	mark := fmt.Sprintf("-%x", sum[:digestBytes])
	return slug(safe, limit-len(mark)) + mark
}
