package acp

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

var (
	errUnsupportedBlock = errors.New("must be text, an image, a resource or a link")
	errNotBase64        = errors.New("has data that is not base64")
)

// inputOf joins the blocks of a prompt. Editors put a resource in the middle of a
// sentence, so a link stands in its place, and its content follows the whole message.
func inputOf(blocks []sdk.ContentBlock) (host.Input, error) {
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

func (b *inputBuilder) add(block sdk.ContentBlock) error {
	switch {
	case block.Text != nil:
		b.addText(block.Text.Text)
	case block.ResourceLink != nil:
		b.addText(fmt.Sprintf("[%s](%s)", block.ResourceLink.Name, block.ResourceLink.Uri))
	case block.Image != nil:
		return b.addImage(block.Image.MimeType, block.Image.Data)
	case block.Resource != nil && block.Resource.Resource.TextResourceContents != nil:
		resource := block.Resource.Resource.TextResourceContents
		b.addResource(resource.Uri, resource.Text)
	case block.Resource != nil && block.Resource.Resource.BlobResourceContents != nil:
		return b.addBlob(block.Resource.Resource.BlobResourceContents)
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

func (b *inputBuilder) addBlob(blob *sdk.BlobResourceContents) error {
	mediaType := *cmp.Or(blob.MimeType, new("application/octet-stream"))
	if strings.HasPrefix(mediaType, "image/") {
		return b.addImage(mediaType, blob.Blob)
	}
	data, err := base64.StdEncoding.DecodeString(blob.Blob)
	if err != nil {
		return errNotBase64
	}
	content := string(data)
	if !utf8.ValidString(content) || strings.ContainsRune(content, 0) {
		content = fmt.Sprintf("[%s, %d bytes, not shown]", mediaType, len(data))
	}
	b.addResource(blob.Uri, content)
	return nil
}
