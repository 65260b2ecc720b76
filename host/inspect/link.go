package inspect

import (
	"crypto/rand"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// BehindLink guards an inspector that has no sign-in of its own. It returns a link with a random token, and a handler that
// lets in only the browsers that have opened that link. The handler is to be served at address, over plain HTTP, under the path root.
//
// It answers to IP addresses, to localhost and to names. No other site can then pass for it by pointing its own name here.
func BehindLink(inspector http.Handler, address net.Addr, root string, names ...string) (guarded http.Handler, link string) {
	served, _ := netip.ParseAddrPort(address.String())
	shown := served.String()
	if served.Addr().IsUnspecified() {
		shown = net.JoinHostPort("localhost", strconv.Itoa(int(served.Port())))
	}
	g := &linkGuard{next: inspector, names: append([]string{"localhost"}, names...), cookie: http.Cookie{
		// All ports of a host share their cookies, so each inspector names its own.
		Name: "refold-" + strconv.Itoa(int(served.Port())), Value: rand.Text(), Path: root, HttpOnly: true, SameSite: http.SameSiteLaxMode,
	}}
	return g, (&url.URL{Scheme: "http", Host: shown, Path: root, RawQuery: "token=" + g.cookie.Value}).String()
}

type linkGuard struct {
	next   http.Handler
	names  []string
	cookie http.Cookie // whose value is the token
}

func (g *linkGuard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	cookie, noCookie := r.Cookie(g.cookie.Name)
	switch {
	case !g.answersTo((&url.URL{Host: r.Host}).Hostname()):
		http.Error(w, "The inspector does not answer to this name. Use the link that it printed when it started.", http.StatusForbidden)
	case g.isToken(r.URL.Query().Get("token")):
		http.SetCookie(w, &g.cookie)
		w.Header().Set("Cache-Control", "no-store")
		redirect(w, g.cookie.Path) // This keeps the token out of the address bar.
	case noCookie == nil && g.isToken(cookie.Value):
		g.next.ServeHTTP(w, r)
	default:
		http.Error(w, "Open the link that the inspector printed when it started. Each start makes a new one.", http.StatusUnauthorized)
	}
}

func (g *linkGuard) isToken(text string) bool {
	return subtle.ConstantTimeCompare([]byte(text), []byte(g.cookie.Value)) == 1
}

func (g *linkGuard) answersTo(hostname string) bool {
	for _, name := range g.names {
		if strings.EqualFold(name, hostname) {
			return true
		}
	}
	return net.ParseIP(hostname) != nil
}
