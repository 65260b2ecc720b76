package secret

import (
	"slices"
	"strings"
	"unicode"

	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

const (
	minCredentialBytes = 8
	minGeneratedBytes  = 16
	maxKeySlashes      = 3
)

var (
	// camelWord matches a capitalised word, which no separator needs to precede, as in APIKey.
	camelWord = lazyregexp.New(`[A-Z][a-z]+`)
	// credentialWord matches a word that marks a credential. Its second half covers run-on names, such as PGPASSWORD.
	credentialWord = lazyregexp.New(`^(?:keys?|pass|pwd?|pat|jwt|auth|authorization|bearer|creds|credentials?|secrets|cookies?|dsn|sig|signature|` +
		`(?:db|pg|ssh|smtp)pass|(?:api|access|account|app|auth|license|master|private|secret)key|\w*(?:password|passwd|passphrase|secret|token))$`)
	// attributeWord matches the last word of a name that describes a credential and does not hold it, as in AUTH_MODE.
	attributeWord = lazyregexp.New(`^(?:file|path|dir|mode|type|method|provider|name|user|username|email|host|domain|region|scopes?|prefix|limit)$`)

	// lookupKey matches a name in which a key is something to look up by, and no credential.
	lookupKey = lazyregexp.New(`\b(?:public|sort|partition|foreign|cache|config|project|routing|idempotency) key\b`)

	// issuedToken matches the tokens of well-known services, which are credentials under any name.
	issuedToken = lazyregexp.New(`^(?:sk-|sk_live_|gh[pousr]_|github_pat_|glpat-|xox[abpr]-)[\w-]{20,}$`)

	plainWord   = lazyregexp.New(`^(?:[A-Za-z][a-z]{0,11}|[A-Z]{1,12}|[a-z_-]{1,10}|[\d.]{1,10})$`)
	plainPath   = lazyregexp.New(`^(?:~|\.{1,2}|[A-Za-z]:)?[/\\][\pL\w .@/\\-]*$`)
	startsAsURL = lazyregexp.New(`^[a-z][a-z\d+.-]*://`)
	// base64Key matches an encoded key, which may start with a slash as a path does.
	base64Key = lazyregexp.New(`^[A-Za-z\d+/]{32,}=*$`)
)

// namesCredential judges a name by its whole words, so that MAX_TOKENS and AUTHOR mark nothing.
func namesCredential(name string) bool {
	spaced := strings.ToLower(camelWord.ReplaceAllString(name, " $0 "))
	words := strings.FieldsFunc(spaced, func(r rune) bool { return !unicode.IsLetter(r) })
	if !slices.ContainsFunc(words, credentialWord.MatchString) {
		return false
	}
	return !lookupKey.MatchString(strings.Join(words, " ")) && !attributeWord.MatchString(words[len(words)-1])
}

// isPlain reports whether value is likely to occur in ordinary text. A URL is
// plain as a whole, because the credentials in it are found one by one.
func isPlain(value string) bool {
	if len(value) < minCredentialBytes || plainWord.MatchString(value) || startsAsURL.MatchString(value) {
		return true
	}
	isKey := base64Key.MatchString(value) && hasLetterAndDigit(value) && strings.Count(value, "/") <= maxKeySlashes
	return plainPath.MatchString(value) && !isKey
}

// looksGenerated reports whether value could be a token, judging by its form alone.
func looksGenerated(value string) bool {
	if len(value) < minGeneratedBytes || isPlain(value) {
		return false
	}
	return hasLetterAndDigit(value) && !strings.ContainsFunc(value, unicode.IsSpace)
}

func hasLetterAndDigit(value string) bool {
	return strings.ContainsFunc(value, unicode.IsLetter) && strings.ContainsFunc(value, unicode.IsDigit)
}
