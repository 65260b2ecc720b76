package inspect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strconv"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/archive"
	"github.com/refold/refold/projections"
)

const (
	eventsPerPage = 100
	maxEventBytes = 4 << 10 // that a page shows of one
	// maxInlineBytes is the longest file that a browser is asked to show. It saves a longer one, which would freeze it.
	maxInlineBytes = 1 << 20
)

// eventsPage is a run of a session's raw events, newest first.
type eventsPage struct {
	sessionPage
	Events       []rawEvent
	Older, Newer string
	IsPruned     bool // just before the oldest
}

type rawEvent struct {
	Seq  event.Seq
	Time event.Time
	Kind event.Kind
	JSON excerpt
}

func showEvents(v *visit, view *host.View) error {
	newest := view.Seq
	if text := v.FormValue("before"); text != "" {
		before, err := parseSeq(text)
		if err != nil {
			return err
		}
		newest = min(newest, before-1)
	}
	content := eventsPage{sessionPage: v.sessionPage(view, "events")}
	if newest < view.Seq {
		content.Newer = v.selfWith("before", fmt.Sprint(newest+1+eventsPerPage))
	}
	for record, err := range view.RecordsBack(v.Context(), newest) {
		if content.IsPruned = is[*host.TruncatedError](err); content.IsPruned {
			break
		} else if err != nil {
			return err
		}
		if len(content.Events) == eventsPerPage {
			content.Older = v.selfWith("before", fmt.Sprint(record.Seq+1))
			break
		}
		text, err := eventJSON(record.Event, "")
		if err != nil {
			return err
		}
		start := excerpt{Text: event.Cut(string(text[:min(len(text), 2*maxEventBytes)]), maxEventBytes), Size: len(text)}
		content.Events = append(content.Events, rawEvent{record.Seq, record.Time, record.Event.Kind(), start})
	}
	return v.show(page{template: "events", Title: "Events", Section: "sessions", Content: content})
}

func eventJSON(e event.Event, indent string) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	err := encoder.Encode(event.WithoutOpaqueData(e))
	return bytes.TrimSpace(text.Bytes()), err
}

// inRecord gives serve the event that the path names.
func inRecord(serve func(*visit, event.Record) error) func(*visit) error {
	return inSession(func(v *visit, view *host.View) error {
		seq, err := parseSeq(v.PathValue("seq"))
		if err != nil {
			return err
		}
		record, err := view.Record(v.Context(), seq)
		if err != nil {
			return err
		}
		return serve(v, record.Record)
	})
}

func sendEvent(v *visit, record event.Record) error {
	text, err := eventJSON(record.Event, "  ")
	if err == nil {
		v.sendFile(fmt.Sprintf("event-%d.json", record.Seq), "application/json", text)
	}
	return err
}

func sendText(v *visit, record event.Record) error {
	item, isItem := projections.EntryOf(record)
	if !isItem {
		return errNoPage
	}
	v.sendFile(fmt.Sprintf("event-%d.txt", record.Seq), "text/plain; charset=utf-8", []byte(item.Text))
	return nil
}

func sendImage(v *visit, record event.Record) error {
	item, _ := projections.EntryOf(record)
	i, err := strconv.ParseUint(v.PathValue("image"), 10, 16)
	if err != nil || int(i) >= len(item.Images) {
		return errNoPage
	}
	image := item.Images[i]
	// Any other type, such as SVG, may hold a page of its own.
	if !slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, image.MediaType) {
		image.MediaType = "application/octet-stream"
	}
	v.sendFile(fmt.Sprintf("event-%d-image-%d", record.Seq, i), image.MediaType, image.Data)
	return nil
}

func (v *visit) sendFile(name, mediaType string, content []byte) {
	v.beginFile(name, mediaType, len(content) > maxInlineBytes)
	_, _ = v.w.Write(content) // It fails only if the viewer has left.
}

func (v *visit) beginFile(name, mediaType string, save bool) {
	disposition := "inline"
	if save {
		disposition = "attachment"
	}
	v.w.Header().Set("Content-Type", mediaType)
	v.w.Header().Set("Content-Disposition", mime.FormatMediaType(disposition, map[string]string{"filename": name}))
}

// exportSession counts as an action, since an export has what the pages leave out: provider state, and pruned text that the model still needs.
func exportSession(v *visit, view *host.View) error {
	if !v.viewer.MayAct {
		return errMayNotAct
	}
	for descendant, err := range view.Descendants(v.Context()) {
		if err != nil {
			return err
		}
		if !v.viewer.sees(&descendant.Summary) {
			return &problem{Status: http.StatusForbidden, Title: "This session has a child outside your labels", Advice: "An export holds the children too. Ask somebody who sees them all."}
		}
	}
	v.beginFile(view.Session.String()+".jsonl", "application/jsonl", true)
	if err := archive.Export(v.Context(), v.w, view); err != nil {
		if v.Context().Err() == nil {
			v.logger.Error("the inspector could not finish an export", "session", view.Session, "error", err)
		}
		panic(http.ErrAbortHandler) // The browser must not take the part for the whole.
	}
	return nil
}
