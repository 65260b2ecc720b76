package agui

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// originSet holds the allowed origins, each spelled as a browser sends it.
type originSet map[string]bool

func newOriginSet(origins []string) (originSet, error) {
	set := originSet{}
	for _, text := range origins {
		origin, err := ParseOrigin(text)
		if err != nil {
			return nil, err
		}
		set[origin] = true
	}
	return set, nil
}

// ParseOrigin returns an origin as a browser sends it: in lower case, with no final slash and no default port.
func ParseOrigin(text string) (string, error) {
	origin := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/")
	u, err := url.Parse(origin)
	if err != nil || u.Hostname() == "" || strings.Contains(origin, "*") || origin != u.Scheme+"://"+u.Host {
		return "", fmt.Errorf("%.100q is not an origin: give a scheme and a host, with no path or wildcard, such as https://app.example.com", text)
	}
	defaultPorts := map[string]string{"http": ":80", "https": ":443"}
	return strings.TrimSuffix(origin, defaultPorts[u.Scheme]), nil
}

// admit refuses a request from a page that is not allowed. It lets an allowed page read the response.
func (set originSet) admit(w http.ResponseWriter, r *http.Request) error {
	w.Header().Add("Vary", "Origin")
	if len(r.Header.Values("Origin")) == 0 {
		return nil
	}
	origin := r.Header.Get("Origin")
	if !set[origin] {
		return refuse(http.StatusForbidden, "the origin %.100q is not allowed: add it to the server's allowed origins", origin)
	}
	w.Header().Set("Access-Control-Allow-Origin", origin)
	w.Header().Set("Access-Control-Allow-Credentials", "true")
	return nil
}

// isPreflight reports whether a browser is asking what it may send. It sends no credentials with that question.
func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Origin") != ""
}

func answerPreflight(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	w.Header().Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
}
