package agui

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// content is a message's text, or its parts if it has images. It has no
// MarshalJSON method, because encoding/json would parse all that one returned.
type content interface{ isContent() }

type (
	textContent  string
	partsContent []contentPart
)

func (textContent) isContent()  {}
func (partsContent) isContent() {}

// contentPart is a part of a message, in either direction.
type contentPart struct {
	Type   string     `json:"type"`
	Text   string     `json:"text,omitzero"`
	Source partSource `json:"source,omitzero"`

	// Before AG-UI 1.0 an image was a part of type "binary", with these.
	MimeType string `json:"mimeType,omitzero"`
	Data     string `json:"data,omitzero"`
}

type partSource struct {
	Type     string `json:"type"`
	Value    string `json:"value"`
	MimeType string `json:"mimeType"`
}

// contentOf is the reverse of parseContent, so a message that a client sends back has the body that it was shown.
func contentOf(body host.Input) content {
	if len(body.Images) == 0 {
		return textContent(body.Text)
	}
	var parts partsContent
	if body.Text != "" {
		parts = append(parts, contentPart{Type: "text", Text: body.Text})
	}
	for _, image := range body.Images {
		source := partSource{Type: "data", Value: base64.StdEncoding.EncodeToString(image.Data), MimeType: image.MediaType}
		parts = append(parts, contentPart{Type: "image", Source: source})
	}
	return parts
}

// parseContent reads a message's content. A part that cannot be used is named in the text.
func parseContent(spelled []byte) (body host.Input, err error) {
	if len(spelled) == 0 || spelled[0] != '[' && json.Unmarshal(spelled, &body.Text) == nil {
		return body, nil
	}
	var parts []contentPart
	if err := json.Unmarshal(spelled, &parts); err != nil {
		return body, badRequest("a message's content must be a string or a list of parts")
	}
	var texts []string
	for _, part := range parts {
		if part.Type == "text" {
			texts = append(texts, part.Text)
		} else if image, problem := part.image(); problem == "" {
			body.Images = append(body.Images, image)
		} else {
			texts = append(texts, fmt.Sprintf("[An attachment (%s) was left out, because %s.]", part.kind(), problem))
		}
	}
	body.Text = strings.Join(texts, "\n")
	return body, nil
}

// kind names what a part holds.
func (p contentPart) kind() string {
	const maxKindBytes = 100
	if mediaType := cmp.Or(p.Source.MimeType, p.MimeType); mediaType != "" {
		return event.Cut(p.Type+", "+mediaType, maxKindBytes)
	}
	return event.Cut(p.Type, maxKindBytes)
}

// image reads a part that holds an image's bytes, or says why it cannot be used. The server fetches no URL for a client.
func (p contentPart) image() (image host.Image, problem string) {
	const notAnImage = "only text and images can be read"
	var mediaType, encoded string
	switch {
	case p.Type != "image" && p.Type != "binary":
		return image, notAnImage
	case p.Data != "":
		mediaType, encoded = p.MimeType, p.Data
	case p.Source.Type == "data":
		mediaType, encoded = p.Source.MimeType, p.Source.Value
	case p.Source.Type == "url" && strings.HasPrefix(p.Source.Value, "data:"):
		mediaType, encoded, _ = strings.Cut(strings.TrimPrefix(p.Source.Value, "data:"), ";base64,")
	default:
		return image, "only its address was sent, and not its data"
	}
	if !strings.HasPrefix(strings.ToLower(mediaType), "image/") || len(mediaType) > fold.MaxNameBytes {
		return image, notAnImage
	}
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(data) == 0 {
		return image, "its data is not base64"
	}
	return host.Image{MediaType: strings.Clone(mediaType), Data: data}, ""
}

// shortened returns a body with at most so much text and image data, and with notes of what is missing.
func shortened(body host.Input, textBytes, imageBytes int) host.Input {
	if len(body.Text) > textBytes {
		shown := event.Cut(body.Text, textBytes)
		body.Text = fmt.Sprintf("%s\n[%d more bytes are not shown]", shown, len(body.Text)-len(shown))
	}
	if (host.Input{Images: body.Images}).Size() > imageBytes {
		body.Text = strings.TrimLeft(fmt.Sprintf("%s\n[%d image(s) are not shown]", body.Text, len(body.Images)), "\n")
		body.Images = nil
	}
	return body
}

// standInBytes is how much text, and how much image data, a message keeps in a snapshot that has no room for all of it.
const standInBytes = 2 << 10

func standInFor(body host.Input) host.Input { return shortened(body, standInBytes, standInBytes) }

func sameBody(a, b host.Input) bool {
	return a.Text == b.Text && slices.EqualFunc(a.Images, b.Images, func(a, b host.Image) bool { return bytes.Equal(a.Data, b.Data) })
}
