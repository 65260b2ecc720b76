package chat

import (
	"cmp"
	"encoding/json"
	"io"
	"math"
	"net/http"

	openai "github.com/sashabaranov/go-openai"
)

const maxErrorBodyBytes = 64 << 10

// api returns a client for one model call, or with nil for anything else.
func (e *Endpoint) api(call *request) *openai.Client {
	base := *e.base
	base.RawQuery, base.Fragment = "", "" // the library appends its paths to the text
	config := openai.DefaultConfig(e.cfg.APIKey)
	config.BaseURL = base.String()
	config.HTTPClient = sender{e, call}
	config.EmptyMessagesLimit = math.MaxUint // keep-alives are bounded by time and size instead
	return openai.NewClientWithConfig(config)
}

// sender does for the client library what it cannot: it completes a model call's
// body, keeps a refusal's Retry-After, and bounds a response.
type sender struct {
	*Endpoint
	call *request
}

func (s sender) Do(request *http.Request) (*http.Response, error) {
	request.URL.RawQuery = s.base.RawQuery
	if s.call != nil {
		if err := s.call.complete(request); err != nil {
			return nil, err
		}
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
	response.Body = forLibrary(http.MaxBytesReader(nil, response.Body, maxBodyBytes))
	return response, nil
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
