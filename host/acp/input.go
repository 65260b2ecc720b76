package acp

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

var (
	errUnsupportedBlock = errors.New("must be text, an image, a resource or a link")
	errNoURI            = errors.New("is a resource without a uri")
	errNotBase64        = errors.New("has data that is not base64")
)

// promptBlock is any of the protocol's content blocks. Each type uses some of the fields.
type promptBlock struct {
	Type      string `json:"type"`
	Text      string `json:"text"`
	Name      string `json:"name"`
	URI       string `json:"uri"`
	MediaType string `json:"mimeType"`
	Data      string `json:"data"`

	Resource resource `json:"resource"`
}

// resource has either a text or a blob.
type resource struct {
	URI       string  `json:"uri"`
	MediaType string  `json:"mimeType"`
	Text      *string `json:"text"`
	Blob      *string `json:"blob"`
}

// inputOf joins the blocks of a prompt. Editors put a resource in the middle of a
// sentence, so a link stands in its place, and its content follows the whole message.
func inputOf(blocks []promptBlock) (host.Input, error) {
	var b inputBuilder
	for i, block := range blocks {
		if err := b.add(block); err != nil {
			return host.Input{}, invalidParams("prompt[%d] %v", i, err)
		}
	}
	input := host.Input{Text: b.message.String() + b.resources.String(), Images: b.images}
	if b.resources.Len() > 0 {
		input.Display = b.message.String()
	}
	return input, nil
}

type inputBuilder struct {
	message   strings.Builder
	resources strings.Builder
	images    []event.Image
}

func (b *inputBuilder) add(block promptBlock) error {
	switch {
	case block.Type == "text":
		b.addText(block.Text)
	case block.Type == "resource_link":
		b.addText(fmt.Sprintf("[%s](%s)", block.Name, block.URI))
	case block.Type == "image":
		return b.addImage(block.MediaType, block.Data)
	case block.Type == "resource" && block.Resource.URI == "":
		return errNoURI
	case block.Type == "resource" && block.Resource.Text != nil:
		b.addResource(block.Resource.URI, *block.Resource.Text)
	case block.Type == "resource" && block.Resource.Blob != nil:
		return b.addBlob(block.Resource)
	default:
		return errUnsupportedBlock
	}
	return nil
}

// addText starts a new line where the text would otherwise run into what comes before it.
func (b *inputBuilder) addText(text string) {
	before, _ := utf8.DecodeLastRuneInString(b.message.String())
	first, _ := utf8.DecodeRuneInString(text)
	if b.message.Len() > 0 && text != "" && !unicode.IsSpace(before) && !unicode.IsSpace(first) {
		b.message.WriteByte('\n')
	}
	b.message.WriteString(text)
}

func (b *inputBuilder) addResource(uri, content string) {
	b.addText("<" + uri + ">")
	fmt.Fprintf(&b.resources, "\n\n<resource uri=%q>\n%s\n</resource>", uri, content)
}

func (b *inputBuilder) addImage(mediaType, encoded string) error {
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return errNotBase64
	}
	b.images = append(b.images, event.Image{MediaType: mediaType, Data: data})
	return nil
}

func (b *inputBuilder) addBlob(blob resource) error {
	mediaType := cmp.Or(blob.MediaType, "application/octet-stream")
	if strings.HasPrefix(mediaType, "image/") {
		return b.addImage(mediaType, *blob.Blob)
	}
	data, err := base64.StdEncoding.DecodeString(*blob.Blob)
	if err != nil {
		return errNotBase64
	}
	content := string(data)
	if !utf8.ValidString(content) || strings.ContainsRune(content, 0) {
		content = fmt.Sprintf("[%s, %d bytes, not shown]", mediaType, len(data))
	}
	b.addResource(blob.URI, content)
	return nil
}
