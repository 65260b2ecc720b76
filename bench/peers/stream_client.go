package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/refold/refold/host"
)

// runInput is the request of an AG-UI run.
type runInput struct {
	ThreadID string       `json:"threadId"`
	RunID    string       `json:"runId"`
	Messages []runMessage `json:"messages"`
}

type runMessage struct {
	ID      string `json:"id"`
	Role    string `json:"role"`
	Content string `json:"content"`
}

// streamedTurn is what a client saw of one turn.
type streamedTurn struct {
	tokens                int
	firstToken, lastEvent time.Time
	firstTokenEvent       []byte
	hasFinished           bool // it had AG-UI's last event
}

// readTurn reads a stream of events to its end, as cheaply as it can, since the server may share its cores.
func readTurn(events io.ReadCloser) (turn streamedTurn, err error) {
	lines := bufio.NewScanner(events)
	for lines.Scan() {
		line := lines.Bytes()
		tokens := bytes.Count(line, []byte(tokenMark))
		if tokens > 0 && turn.tokens == 0 {
			turn.firstToken, turn.firstTokenEvent = time.Now(), bytes.Clone(line)
		}
		turn.tokens += tokens
		turn.hasFinished = turn.hasFinished || bytes.HasPrefix(line, []byte(`data: {"type":"RUN_FINISHED"`))
	}
	turn.lastEvent = time.Now()
	return turn, errors.Join(lines.Err(), events.Close())
}

// chatter is a client with one conversation. turn fails unless it gets all of the reply's tokens.
type chatter interface {
	turn(tokens int) (streamedTurn, error)
}

// aguiChatter sends its whole conversation with each run, as a page does.
type aguiChatter struct {
	client *http.Client
	url    string
	input  runInput
}

func newAGUIChatter(client *http.Client, url string) chatter {
	return &aguiChatter{client, url + "/agui", runInput{ThreadID: host.NewID().String()}}
}

func (c *aguiChatter) turn(tokens int) (streamedTurn, error) {
	c.input.RunID = host.NewID().String()
	c.input.Messages = append(c.input.Messages, runMessage{host.NewID().String(), "user", shortPrompt})
	events, err := post(context.Background(), c.client, c.url, c.input)
	if err != nil {
		return streamedTurn{}, err
	}
	turn, err := readTurn(events)
	if err == nil && (turn.tokens != tokens || !turn.hasFinished) {
		return turn, fmt.Errorf("a run gave %d of %d tokens, or did not finish", turn.tokens, tokens)
	}
	answer := gjson.GetBytes(bytes.TrimPrefix(turn.firstTokenEvent, []byte("data: ")), "messageId").Str
	c.input.Messages = append(c.input.Messages, runMessage{answer, "assistant", strings.Repeat(token, tokens)})
	return turn, err
}

// adkChatter speaks the REST API of adk-go, whose sessions must be made first.
type adkChatter struct {
	client       *http.Client
	url, session string
}

func newADKChatter(client *http.Client, url string) chatter {
	return &adkChatter{client: client, url: url}
}

func (c *adkChatter) turn(tokens int) (streamedTurn, error) {
	if c.session == "" {
		if err := c.createSession(); err != nil {
			return streamedTurn{}, err
		}
	}
	events, err := post(context.Background(), c.client, c.url+"/run_sse", object{
		"appName": adkApp, "userId": adkUser, "sessionId": c.session, "streaming": true,
		"newMessage": object{"role": "user", "parts": []object{{"text": shortPrompt}}},
	})
	if err != nil {
		return streamedTurn{}, err
	}
	turn, err := readTurn(events)
	// The last event is the one that is stored, and has the whole text again.
	if err == nil && turn.tokens != 2*tokens {
		return turn, fmt.Errorf("a run gave %d of %d tokens", turn.tokens, 2*tokens)
	}
	return turn, err
}

func (c *adkChatter) createSession() error {
	c.session = host.NewID().String()
	created, err := post(context.Background(), c.client, fmt.Sprintf("%s/apps/%s/users/%s/sessions/%s", c.url, adkApp, adkUser, c.session), object{})
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, created)
	return errors.Join(err, created.Close())
}
