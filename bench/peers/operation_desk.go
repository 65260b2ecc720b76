package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/inspect"
)

// desk is one AG-UI thread on a live host, and each interface that reaches it.
type desk struct {
	host        *host.Host
	store       eventlog.Store
	cli         cliClient
	chat        aguiClient
	inspector   http.Handler
	jobResult   string
	modelIsDown *atomic.Bool

	thread  string
	session host.ID

	// These are of the last scene.
	message host.ID // the client's id for its prompt
	turn    host.ID
	subject host.ID // what the turn waits for, or else its unknown call, or else the turn
}

func (s *suite) openDesk(at storage, size featureSize) (*desk, error) {
	store, err := at.open()
	if err != nil {
		return nil, err
	}
	modelIsDown := new(atomic.Bool)
	h, err := host.New(host.Config{
		Store: store, NewRunner: newSceneAgent(modelIsDown).New, Approval: host.Policy{Allow: []string{"*"}}, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return nil, err
	}
	d := &desk{
		host: h, store: store, cli: cliClient{string(s.binary), s.dir, at.flags},
		jobResult: promptOf(size.promptBytes), modelIsDown: modelIsDown, thread: "measured",
	}
	if d.chat, err = newAGUIClient(h); err != nil {
		return nil, errors.Join(err, closeWithStore(h, store))
	}
	d.inspector, err = inspect.New(h, inspect.Config{Viewer: func(*http.Request) (inspect.Viewer, error) {
		return inspect.Viewer{Name: "bench", MayAct: true}, nil
	}})
	if err == nil {
		err = d.fill(size)
	}
	if err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

// fill gives the thread its turns, and the store its other threads. It leaves none loaded.
func (d *desk) fill(size featureSize) error {
	if err := d.chat.turn(d.thread, string(lookingUp)); err != nil {
		return err
	}
	d.session = d.host.Loaded()[0].Session
	var group errgroup.Group
	group.SetLimit(16)
	group.Go(func() (err error) {
		for turn := 1; turn < size.turns && err == nil; turn++ {
			err = goClient{d.host}.turn(d.session.String(), string(lookingUp))
		}
		return err
	})
	for range size.sessions - 1 {
		group.Go(func() error { return errorOf(d.chat.start(string(lookingUp))) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, loaded := range d.host.Loaded() {
		group.Go(func() error { return d.host.CloseSession(context.Background(), loaded.Session) })
	}
	return group.Wait()
}

func (d *desk) close() error {
	d.chat.server.Close()
	return closeWithStore(d.host, d.store)
}

// timeAfter plays a scene and times what is done after it, and waits for the turn that this may set going.
func (d *desk) timeAfter(played scene, do func(*desk) error, repeats int) (seconds samples, err error) {
	for range repeats {
		if err := d.play(played); err != nil {
			return nil, err
		}
		took, err := timed(func() error { return do(d) })
		if err != nil {
			return nil, err
		}
		seconds = append(seconds, took.Seconds())
		view, err := d.awaitStill()
		if err != nil {
			return nil, err
		}
		if view.Busy() || len(view.UnknownCalls) > 0 {
			return nil, fmt.Errorf("the session is left %s, with %d unknown calls", view.Phase, len(view.UnknownCalls))
		}
	}
	return seconds, nil
}

func (d *desk) play(played scene) (err error) {
	d.message = host.NewID()
	d.modelIsDown.Store(played == failing)
	defer d.modelIsDown.Store(false)
	if played == lookingUp {
		_, err = d.chat.run(d.thread, object{"messages": []object{{"id": d.message, "role": "user", "content": played}}})
	} else {
		// An AG-UI run would last as long as a job.
		err = d.submit(host.StartTurn{Input: host.Input{Text: string(played)}})
	}
	if err != nil {
		return err
	}
	view, err := d.awaitStill()
	if err != nil {
		return err
	}
	if d.turn, err = lastTurn(view); err != nil {
		return err
	}
	d.subject = cmp.Or(view.WaitingFor.ID, d.turn)
	if len(view.UnknownCalls) > 0 {
		d.subject = view.UnknownCalls[0].Item
	}
	return nil
}

func lastTurn(view *host.View) (host.ID, error) {
	for record, err := range view.RecordsBack(context.Background(), view.Seq) {
		if err != nil {
			return host.ID{}, err
		}
		if started, ok := record.Event.(*event.TurnStarted); ok {
			return started.Turn, nil
		}
	}
	return host.ID{}, errors.New("the session has had no turn")
}

// awaitStill returns the session once it is idle or waits.
func (d *desk) awaitStill() (*host.View, error) {
	for {
		view, err := d.host.View(context.Background(), d.session)
		if err != nil || !view.Busy() || view.WaitingFor.Kind != "" {
			return view, err
		}
		time.Sleep(time.Millisecond)
	}
}

func (d *desk) submit(command host.Command) error {
	return errorOf(d.host.Submit(context.Background(), d.session, host.NewID(), command))
}

func (d *desk) getPage(path string) error {
	return d.askInspector(httptest.NewRequestWithContext(context.Background(), http.MethodGet, path, nil))
}

func (d *desk) sendForm(action string, form url.Values) error {
	form.Add("subject", d.subject.String())
	path := fmt.Sprintf("/sessions/%s/%s", d.session, action)
	request := httptest.NewRequestWithContext(context.Background(), http.MethodPost, path, strings.NewReader(form.Encode()))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return d.askInspector(request)
}

func (d *desk) askInspector(request *http.Request) error {
	response := httptest.NewRecorder()
	d.inspector.ServeHTTP(response, request)
	if response.Code != http.StatusOK {
		return fmt.Errorf("%s %s: status %d", request.Method, request.URL, response.Code)
	}
	return nil
}
