package chat

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"github.com/refold/refold/fold"
)

const (
	// maxBodyBytes bounds one response, and so the memory that a server can take.
	maxBodyBytes = fold.MaxTextBytes
	maxRedirects = 5
)

var headerName = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")

func validHeaderValue(value string) bool { return !strings.ContainsFunc(value, unicode.IsControl) }

func parseHTTPURL(text string) (*url.URL, bool) {
	u, err := url.Parse(strings.TrimSpace(text))
	return u, err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

// stayOnOrigin follows a redirect only within one scheme, host and port. Any
// other would get the conversation, and perhaps the credentials too.
func stayOnOrigin(next *http.Request, via []*http.Request) error {
	if first := via[0].URL; next.URL.Scheme != first.Scheme || next.URL.Host != first.Host || len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}
