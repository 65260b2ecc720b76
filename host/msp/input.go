package msp

import (
	"encoding/base64"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

type inputParts []struct {
	Type      string  `json:"type"`
	Text      *string `json:"text"`
	Data      string  `json:"base64Data"`
	MediaType string  `json:"mediaType"`
	Width     int     `json:"width"`
	Height    int     `json:"height"`
	Selector  string  `json:"selector"`
}

// join returns the parts as one input, with a line break between texts.
func (parts inputParts) join() (host.Input, error) {
	var input host.Input
	var texts []string
	for i, part := range parts {
		switch {
		case part.Type == "text" && part.Text != nil:
			texts = append(texts, *part.Text)
		case part.Type == "image":
			data, err := base64.StdEncoding.DecodeString(part.Data)
			if err != nil || (part.Width == 0) != (part.Height == 0) {
				return input, invalidParams("params.input[%d] needs valid base64Data, and both width and height or neither", i)
			}
			input.Images = append(input.Images, event.Image{MediaType: part.MediaType, Data: data, Width: part.Width, Height: part.Height})
		case part.Type == "skill":
			return input, newError(kindSkillNotFound, "this host has no skills").with(errorData{Selector: fold.Clean(part.Selector, fold.MaxNameBytes)})
		default:
			return input, invalidParams("params.input[%d] must be a text part with its text, or an image part", i)
		}
	}
	input.Text = strings.Join(texts, "\n")
	return input, nil
}
