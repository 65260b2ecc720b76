package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/refold/refold/eventlog/event"
)

type apiValue string

const (
	chatAPI      apiValue = "chat"
	responsesAPI apiValue = "responses"
	anthropicAPI apiValue = "anthropic"
)

func (v *apiValue) UnmarshalText(text []byte) error {
	api := apiValue(strings.ToLower(string(text)))
	if api != chatAPI && api != responsesAPI && api != anthropicAPI {
		return errors.New("must be chat, responses or anthropic")
	}
	*v = api
	return nil
}

type effortValue event.Effort

func (v *effortValue) UnmarshalText(text []byte) error {
	effort := event.Effort(strings.ToLower(string(text)))
	if !effort.Valid() {
		return errors.New("must be none, minimal, low, medium, high, xhigh, max or ultra")
	}
	*v = effortValue(effort)
	return nil
}

type tokensValue int64

func (v *tokensValue) UnmarshalText(text []byte) error {
	tokens, err := strconv.ParseInt(string(text), 10, 32)
	if err != nil || tokens <= 0 {
		return errors.New("must be a positive number of tokens, such as 32768")
	}
	*v = tokensValue(tokens)
	return nil
}

// parseHeaders reads values of --header, each of which may have several lines. Its error quotes none, since any may be a secret.
func parseHeaders(values []string) (http.Header, error) {
	header := http.Header{}
	for line := range strings.Lines(strings.Join(values, "\n")) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		name, value, _ := strings.Cut(line, ":")
		// An empty value is refused: it is an unset variable, or the shell has split the real one off into the prompt.
		if strings.TrimSpace(value) == "" {
			return nil, errors.New("each --header, and each line of REFOLD_HEADER, needs a name and a value: write it in quotes, as 'NAME: VALUE'")
		}
		header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	return header, nil
}

// maxInstructionBytes is about a quarter of a million tokens, and every request repeats them.
const maxInstructionBytes = 1 << 20

// readInstructions gives the same text however the file was saved, so that prompt caches hit across machines.
func readInstructions(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(asText(file), maxInstructionBytes+1))
	if err != nil {
		return "", err
	}
	text := string(data)
	if len(text) > maxInstructionBytes {
		return "", fmt.Errorf("%s is larger than %d MiB", path, maxInstructionBytes>>20)
	}
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return "", fmt.Errorf("%s is not UTF-8 text: save it in that encoding", path)
	}
	return strings.TrimSpace(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)), nil
}
