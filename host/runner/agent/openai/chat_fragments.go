package openai

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/refold/refold/host/runner/agent/internal/endpoint"
)

// callFragment is a piece of a tool call. A missing index reads as 0, which is
// also what some servers give every call.
type callFragment struct {
	Index    int    `json:"index"`
	ID       string `json:"id"`
	Function struct {
		Name      string       `json:"name"`
		Arguments argumentText `json:"arguments"`
	} `json:"function"`
	ExtraContent *json.RawMessage `json:"extra_content"`
}

type draftCall struct {
	index        int
	id, name     string
	args         []byte
	extraContent json.RawMessage
}

// draftCalls puts fragments together. Neither an index nor an id can be trusted
// to tell calls apart, since servers omit and repeat both.
type draftCalls []*draftCall

func (calls *draftCalls) add(fragment callFragment) {
	call := calls.latest(fragment)
	if call == nil || call.isFollowedBy(fragment) {
		call = &draftCall{index: fragment.Index}
		*calls = append(*calls, call)
	}
	call.id = cmp.Or(call.id, fragment.ID)
	call.name = cmp.Or(call.name, fragment.Function.Name)
	call.args = append(call.args, fragment.Function.Arguments...)
	if fragment.ExtraContent != nil {
		call.extraContent = *fragment.ExtraContent
	}
}

// latest returns the last call at the fragment's index, preferring one with its id.
func (calls draftCalls) latest(fragment callFragment) *draftCall {
	var last *draftCall
	for _, call := range slices.Backward(calls) {
		if call.index != fragment.Index {
			continue
		}
		if fragment.ID == "" || fragment.ID == call.id {
			return call
		}
		last = cmp.Or(last, call)
	}
	return last
}

// isFollowedBy reports whether the fragment begins another call instead of continuing c.
func (c *draftCall) isFollowedBy(fragment callFragment) bool {
	name := fragment.Function.Name
	if name == "" || c.name == "" {
		return false
	}
	hasOtherID := fragment.ID != "" && c.id != "" && fragment.ID != c.id
	if name != c.name || hasOtherID {
		return true
	}
	return strings.HasPrefix(string(fragment.Function.Arguments), "{") && json.Valid(c.args)
}

// reasoningDetails puts OpenRouter's reasoning_details together. A signature
// covers a whole block, so the fragments of one type and index must be joined.
type reasoningDetails struct {
	blocks []*detailBlock
	latest map[detailKey]*detailBlock
}

type detailKey struct{ kind, index string }

type detailBlock struct {
	members endpoint.Object
	texts   map[string][]byte // the members that arrive in pieces
}

func (d *reasoningDetails) add(fragment endpoint.Object) {
	key := detailKey{fragment.Text("type"), string(fragment["index"])}
	block := d.latest[key]
	if block == nil || block.isFollowedBy(fragment) {
		block = &detailBlock{members: endpoint.Object{}, texts: map[string][]byte{}}
		d.blocks = append(d.blocks, block)
		if d.latest == nil {
			d.latest = map[detailKey]*detailBlock{}
		}
		d.latest[key] = block
	}
	for name, value := range fragment {
		isEmpty := string(value) == "null" || string(value) == `""`
		switch {
		case !isEmpty && (name == "text" || name == "summary" || name == "data"):
			block.texts[name] = append(block.texts[name], fragment.Text(name)...)
		case !isEmpty || block.members[name] == nil:
			block.members[name] = value
		}
	}
}

// isFollowedBy reports whether the fragment begins another block. Some models give all of theirs one index, and an id each.
func (b *detailBlock) isFollowedBy(fragment endpoint.Object) bool {
	own, next := b.members.Text("id"), fragment.Text("id")
	return own != "" && next != "" && own != next
}

func (d *reasoningDetails) joined() []endpoint.Object {
	var details []endpoint.Object
	for _, block := range d.blocks {
		for name, text := range block.texts {
			block.members.SetText(name, string(text))
		}
		details = append(details, block.members)
	}
	return details
}
