package fold

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/refold/refold/eventlog/event"
)

func checkID(field string, id event.ID) error {
	if id == (event.ID{}) {
		return &InvalidError{field, "is required"}
	}
	return nil
}

func checkText(field, text string, limit int) error {
	if len(text) > limit {
		return &InvalidError{field, fmt.Sprintf("is longer than %d bytes", limit)}
	}
	if !utf8.ValidString(text) {
		return &InvalidError{field, "is not UTF-8 text"}
	}
	return nil
}

func checkMode(field string, mode event.Mode) error {
	if !mode.Valid() {
		return &InvalidError{field, "must be allowAll, promptUnmatched, denyUnmatched or onRequest"}
	}
	return nil
}

func checkEffort(effort event.Effort) error {
	if effort != "" && !effort.Valid() {
		return &InvalidError{"reasoningEffort", "must be none, minimal, low, medium, high, xhigh, max or ultra"}
	}
	return nil
}

func checkModel(model event.Model) error {
	return cmp.Or(checkText("modelId", model.ID, MaxNameBytes), checkText("providerId", model.Provider, MaxNameBytes))
}

func checkInput(in event.Input) error {
	switch {
	case in.Text == "" && len(in.Images) == 0:
		return &InvalidError{"input", "needs some text or an image"}
	case in.Size() > MaxTextBytes:
		return &InvalidError{"input", fmt.Sprintf("is larger than %d MiB", MaxTextBytes>>20)}
	case len(in.Images) > maxImages:
		return &InvalidError{"input", fmt.Sprintf("has more than %d images", maxImages)}
	}
	for _, image := range in.Images {
		if len(image.Data) == 0 || !strings.HasPrefix(strings.ToLower(image.MediaType), "image/") || image.Width < 0 || image.Height < 0 {
			return &InvalidError{"an image", "needs data, a media type such as image/png, and no negative size"}
		}
		if err := checkText("mediaType", image.MediaType, MaxNameBytes); err != nil {
			return err
		}
	}
	return cmp.Or(checkText("input", in.Text, MaxTextBytes), checkText("displayText", in.Display, MaxTextBytes), checkOrigin(in.Origin))
}

func checkOrigin(origin event.Origin) error {
	return checkText("a message's id", origin.Message, MaxNoteBytes)
}

// Clean makes text that comes from a runner or a client's handshake fit to log: valid, and at most limit bytes.
func Clean(text string, limit int) string {
	return event.Cut(strings.ToValidUTF8(text, "\uFFFD"), limit)
}
