package inspect

import (
	"bytes"
	"cmp"
	"embed"
	"html/template"
	"net/http"
	"sync"
	"time"
)

//go:embed templates/*.html
var templateFiles embed.FS

// templates are parsed at the first visit, so that a program that links the inspector does not start more slowly.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"ago": ago, "exact": exact, "duration": duration, "count": count, "size": size, "short": shortID, "isSet": isSet,
		"markdown": markdown, "isFitForMarkdown": isFitForMarkdown, "excerpt": excerptOf, "arguments": readArguments, "schema": readSchema,
		"revealed": revealed, "title": titleOf, "turns": turnsOf, "phase": phaseBadge, "status": statusBadge,
	}).ParseFS(templateFiles, "templates/*.html"))
})

// How often the script reads a live page again.
const (
	refreshBusy  = 2 * time.Second
	refreshQuiet = 10 * time.Second
)

// page is what a template is given. Every address in it is relative to Root.
type page struct {
	template string
	status   int // default: 200

	Title   string
	Section string // of the navigation
	Content any    // what the template shows

	// Source is where the script reads the page again, after each Refresh. It is "" for a page that does not change.
	Source  string
	Refresh time.Duration
	// Stream, if set, tells the script of a change at once.
	Stream string

	Root   string
	Self   string
	Viewer Viewer
}

// show sends a page. If it fails, it has sent nothing.
func (v *visit) show(p page) error {
	p.Root, p.Self, p.Viewer = v.root(), v.self(), v.viewer
	var html bytes.Buffer
	if err := templates().ExecuteTemplate(&html, p.template, p); err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(cmp.Or(p.status, http.StatusOK))
	_, _ = html.WriteTo(v.w) // It fails only if the viewer has left.
	return nil
}

// self returns the address of the page that was asked for.
func (v *visit) self() string { return "." + v.URL.RequestURI() }

// selfWith is self with one parameter changed, or left out if its value is "".
func (v *visit) selfWith(key, value string) string {
	address, query := *v.URL, v.URL.Query()
	query.Del(key)
	if value != "" {
		query.Set(key, value)
	}
	address.RawQuery = query.Encode()
	return "." + address.RequestURI()
}
