package msp

import (
	"context"
	"encoding/base64"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

const maxOutputBytes = 6 << 20

type readOutputParams struct {
	queryTarget
	Item   wireID `json:"itemId"`
	Ref    string `json:"outputRef"`
	Offset int    `json:"offsetBytes"`
	Length *int   `json:"lengthBytes"`
}

type readOutputResult struct {
	Content   string `json:"content"`
	Encoding  string `json:"encoding"`
	MediaType string `json:"mediaType"`
	Offset    int    `json:"offsetBytes"`
	Size      int    `json:"byteLen"`
	EOF       bool   `json:"eof"`
}

func (p *readOutputParams) run(ctx context.Context, r *request) (any, error) {
	length := maxOutputBytes
	if p.Length != nil {
		length = min(length, *p.Length)
	}
	if p.Item.text == "" || p.Ref == "" || p.Offset < 0 || length < 1 {
		return nil, invalidParams("params needs itemId and outputRef, an offsetBytes from 0 and a lengthBytes from 1")
	}
	view, err := r.view(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.awaitRoomForLargeAnswer(); err != nil {
		return nil, err
	}
	item, field, err := p.find(ctx, view)
	if err != nil {
		return nil, err
	}
	if image := field.imageOf(item); image != nil {
		rest := image.Data[min(p.Offset, len(image.Data)):]
		part := rest[:min(length, len(rest))]
		return readOutputResult{
			Content: base64.StdEncoding.EncodeToString(part), Encoding: "base64", MediaType: image.MediaType,
			Offset: len(image.Data) - len(rest), Size: len(part), EOF: len(part) == len(rest),
		}, nil
	}
	whole, _ := field.of(item)
	start := min(p.Offset, len(whole))
	for start < len(whole) && !utf8.RuneStart(whole[start]) {
		start++
	}
	if start > p.Offset {
		return nil, newError(kindInvalidParams, "params.offsetBytes is inside a character").with(errorData{AlignedOffset: start})
	}
	content := prefixThatFits(whole[start:], length, maxResultBytes)
	return readOutputResult{
		Content: content, Encoding: "utf8", MediaType: "text/plain",
		Offset: start, Size: len(content), EOF: start+len(content) == len(whole),
	}, nil
}

// find returns the item and the field that an outputRef names. The reference is a log position, a dot, and a field's name.
func (p *readOutputParams) find(ctx context.Context, view *host.View) (*event.Item, itemField, error) {
	position, name, _ := strings.Cut(p.Ref, ".")
	if seq, err := strconv.ParseUint(position, 10, 64); err == nil && seq > 0 && event.Seq(seq) <= view.Seq {
		record, err := view.Record(ctx, event.Seq(seq))
		if err != nil {
			return nil, "", err
		}
		entry, _ := projections.EntryOf(record.Record)
		field := itemField(name)
		_, isText := field.of(&entry.Item)
		if entry.ID == p.Item.ID && (isText || field.imageOf(&entry.Item) != nil) {
			return &entry.Item, field, nil
		}
	}
	return nil, "", newError(kindNotFound, "that item has no such output: use the id of its outputRef").
		with(errorData{Session: view.Session, Item: p.Item.ID, OutputRef: fold.Clean(p.Ref, fold.MaxNameBytes)})
}

// prefixThatFits returns the start of text that is at most length bytes, and at most room in JSON. It has at least one character.
func prefixThatFits(text string, length, room int) string {
	escaped := 0
	for at, r := range text {
		escaped += escapedLen(r)
		if at > 0 && (escaped > room || at+utf8.RuneLen(r) > length) {
			return text[:at]
		}
	}
	return text
}

// escapedLen returns the most bytes that r can take in a JSON string.
func escapedLen(r rune) int {
	switch {
	case r == '"' || r == '\\' || r == '\n' || r == '\r' || r == '\t':
		return 2
	case r < ' ' || r == '\u2028' || r == '\u2029' || r == utf8.RuneError:
		return 6
	}
	return utf8.RuneLen(r)
}
