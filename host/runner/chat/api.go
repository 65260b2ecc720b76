package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"slices"

	openai "github.com/sashabaranov/go-openai"

	"github.com/refold/refold/eventlog/event"
)

const maxErrorBodyBytes = 64 << 10

// api returns a client whose requests carry the sampling options, if there are any.
func (e *Endpoint) api(sampling *event.Generation) *openai.Client {
	base := *e.base
	base.RawQuery, base.Fragment = "", "" // the library appends its paths to the text
	config := openai.DefaultConfig(e.cfg.APIKey)
	config.BaseURL = base.String()
	config.HTTPClient = sender{e, sampling}
	config.EmptyMessagesLimit = math.MaxUint // keep-alives are bounded by time and size instead
	return openai.NewClientWithConfig(config)
}

// sender does for the client library what it cannot: it sends a temperature of
// zero, keeps a refusal's Retry-After, and bounds a response.
type sender struct {
	*Endpoint
	sampling *event.Generation
}

func (s sender) Do(request *http.Request) (*http.Response, error) {
	request.URL.RawQuery = s.base.RawQuery
	if err := addSampling(request, s.sampling); err != nil {
		return nil, err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, &failure{reason: "cannot reach the model endpoint: " + s.secrets.explain(err), transient: true}
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBodyBytes)) // the status says enough without it
		_ = response.Body.Close()
		return nil, refusal(response, s.secrets.quote(errorText(body)))
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxBodyBytes)
	return response, nil
}

// addSampling puts the options at the start of the request's JSON object.
func addSampling(request *http.Request, g *event.Generation) error {
	if g == nil || g.Temperature == nil && g.TopP == nil {
		return nil
	}
	options, err := json.Marshal(struct {
		Temperature *float64 `json:"temperature,omitzero"`
		TopP        *float64 `json:"top_p,omitzero"`
	}{g.Temperature, g.TopP})
	if err != nil {
		return err
	}
	rest, err := io.ReadAll(request.Body)
	if err != nil {
		return err
	}
	body := slices.Concat(options[:len(options)-1], []byte(","), rest[1:])
	request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	request.Body, _ = request.GetBody()
	request.ContentLength = int64(len(body))
	return nil
}

// errorText finds the message in the shapes of error that servers send, or else returns all of it.
func errorText(body []byte) string {
	var text string
	if json.Unmarshal(body, &text) == nil {
		return text
	}
	var object struct {
		Error           json.RawMessage
		Message, Detail string
	}
	_ = json.Unmarshal(body, &object)
	if object.Message == "" && object.Error != nil && string(object.Error) != "null" {
		return errorText(object.Error)
	}
	return cmp.Or(object.Message, object.Detail, string(body))
}
