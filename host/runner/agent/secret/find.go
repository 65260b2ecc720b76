package secret

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

var (
	// userInfo matches the user and the optional password of a URL.
	userInfo = lazyregexp.New(`://([^\s:/?#"]*)(?::([^\s/"]*))?@`)
	// assignment matches name=value and "name": "value", as in a query, a connection string or JSON.
	assignment = lazyregexp.New(`([\w-]+)(?:=|"\s*:\s*)(?:"([^"]*)"|'([^']*)'|([^\s&;"']+))`)
	// authorization matches the scheme and the credential of an Authorization header.
	authorization = lazyregexp.New(`(?i)^(bearer|basic|token) +(\S+)$`)
)

// Values returns a set of values that are known to be credentials, such as an API key.
func Values(values ...string) Set {
	var s Set
	for _, value := range values {
		s.addCredential(value)
	}
	return s
}

// Setting returns the secrets in one environment variable or header: its value,
// if its name marks a credential, and any credential that is written inside the value.
func Setting(name, value string) Set {
	var s Set
	s.addVariable(name, value)
	s.addSuspect(value)
	return s
}

// URL returns the secrets in a URL or a connection string: its password, and its query's credentials.
func URL(text string) Set {
	var s Set
	s.addEmbedded(text)
	if u, err := url.Parse(strings.TrimSpace(text)); err == nil {
		for segment := range strings.SplitSeq(u.Path, "/") {
			s.addSuspect(segment)
		}
		for _, values := range u.Query() {
			for _, value := range values {
				s.addSuspect(value)
			}
		}
	}
	return s
}

// Arguments returns the secrets on a command line, such as those in
// "--token VALUE", "--token=VALUE", "Authorization: VALUE" and URLs.
func Arguments(args []string) Set {
	var s Set
	for i, arg := range args {
		s.addEmbedded(arg)
		if header, value, ok := strings.Cut(arg, ":"); ok && !strings.ContainsAny(header, "/ ") {
			s.addNamed(header, value)
		}
		isFlag := strings.HasPrefix(arg, "-") && !strings.Contains(arg, "=")
		if isFlag && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			s.addNamed(arg, args[i+1])
		}
	}
	return s
}

// Environment returns the credentials among entries of the form NAME=VALUE, as [os.Environ] gives them.
func Environment(entries []string) Set {
	var s Set
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		s.addVariable(name, value)
	}
	return s
}

// IsOwnVariable reports whether an environment variable may hold one of
// Refold's own credentials. No child process is given such a variable.
func IsOwnVariable(name string) bool {
	own := []string{"REFOLD_API_KEY", "REFOLD_HTTP_TOKEN", "REFOLD_STORE", "REFOLD_BASE_URL", "REFOLD_HEADER", "REFOLD_WEBHOOK", "REFOLD_WEBHOOK_SECRET"}
	return slices.Contains(own, strings.ToUpper(name))
}

func (s *Set) addVariable(name, value string) {
	if name == "PWD" {
		return // the working directory, and no password
	}
	s.addNamed(name, value)
	s.addEmbedded(value)
	// Whoever knows a webhook's URL can use it, so its generated parts are credentials.
	if strings.Contains(strings.ToLower(name), "webhook") {
		s.credentials = append(s.credentials, URL(value).suspects...)
	}
}

func (s *Set) addNamed(name, value string) {
	value = strings.TrimSpace(value)
	if namesCredential(name) || issuedToken.MatchString(value) || strings.HasPrefix(value, "Bearer ") {
		s.addCredential(value)
	}
	if strings.EqualFold(name, "cookie") {
		for cookie := range strings.SplitSeq(value, ";") {
			_, content, _ := strings.Cut(cookie, "=")
			s.addCredential(content)
		}
	}
}

func (s *Set) addCredential(value string) {
	value = strings.TrimSpace(value)
	if match := authorization.FindStringSubmatch(value); match != nil {
		value = match[2]
		if login, err := base64.StdEncoding.DecodeString(value); err == nil && strings.EqualFold(match[1], "basic") {
			_, password, _ := strings.Cut(string(login), ":")
			s.addCredential(password)
		}
	}
	if !isPlain(value) {
		s.credentials = append(s.credentials, spellings(value)...)
	}
}

func (s *Set) addSuspect(value string) {
	if looksGenerated(value) {
		s.suspects = append(s.suspects, spellings(value)...)
	}
}

// addEmbedded adds the credentials that are written inside a longer text.
func (s *Set) addEmbedded(text string) {
	for _, match := range userInfo.FindAllStringSubmatch(text, -1) {
		s.addLogin(match[1], match[2])
	}
	for _, match := range assignment.FindAllStringSubmatch(text, -1) {
		name, value := match[1], cmp.Or(match[2], match[3], match[4])
		s.addNamed(name, value)
		if decoded, err := url.QueryUnescape(value); err == nil && decoded != value {
			s.addNamed(name, decoded)
		}
	}
}

// addLogin adds the user and password of a URL, given as they are written there.
func (s *Set) addLogin(user, password string) {
	if looksGenerated(user) { // some services take a token in place of the user
		s.addCredential(user)
	}
	if password == "" {
		return
	}
	s.addCredential(password)
	s.addCredential(unescape(password))
	s.addCredential(base64.StdEncoding.EncodeToString([]byte(unescape(user) + ":" + unescape(password))))
	// Even a plain password can be recognised where it follows its user in a URL.
	s.credentials = append(s.credentials, replacement{"//" + user + ":" + password + "@", "//" + user + ":" + redactedMark + "@"})
}

func unescape(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

// spellings returns a replacement for value as it is, and as it is written in a URL or in JSON.
func spellings(value string) []replacement {
	forms := []string{value, url.QueryEscape(value), url.PathEscape(value)}
	for _, escapeHTML := range []bool{true, false} {
		var quoted strings.Builder
		encoder := json.NewEncoder(&quoted)
		encoder.SetEscapeHTML(escapeHTML)
		_ = encoder.Encode(value) // a string always encodes
		forms = append(forms, strings.TrimSuffix(quoted.String()[1:], "\"\n"))
	}
	slices.Sort(forms)
	var all []replacement
	for _, form := range slices.Compact(forms) {
		all = append(all, replacement{form, redactedMark})
	}
	return all
}
