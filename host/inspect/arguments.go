package inspect

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/tidwall/gjson"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// arguments are those of a call, in a form for reading.
type arguments struct {
	// Members are in the model's order, and include those that repeat a name.
	Members []member
	// Raw takes their place if the arguments are too long, or are no JSON object.
	Raw excerpt
}

type member struct {
	Name, Value string
	IsString    bool
}

func readArguments(args host.JSON) (read arguments) {
	object := gjson.Parse(string(args))
	if len(args) > maxExcerptBytes || !object.IsObject() || !json.Valid([]byte(args)) {
		return arguments{Raw: excerptOf(string(args))}
	}
	for name, value := range object.ForEach {
		m := member{Name: revealed(name.Str), Value: indented(host.JSON(value.Raw))}
		if value.Type == gjson.String {
			m.Value, m.IsString = revealed(value.Str), true
		}
		read.Members = append(read.Members, m)
	}
	return read
}

func readSchema(schema json.RawMessage) arguments { return readArguments(host.JSON(schema)) }

// indented returns JSON with a member on each line. It leaves as it is what is malformed, or so long or deep that this would swell it.
func indented(value host.JSON) string {
	const maxContainers, maxGrowth = 256, 8
	text := []byte(value)
	if len(text) <= maxExcerptBytes && bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) <= maxContainers {
		var spread bytes.Buffer
		if err := json.Indent(&spread, text, "", "  "); err == nil && spread.Len() <= maxGrowth*len(text) {
			text = spread.Bytes()
		}
	}
	return revealed(string(bytes.TrimSpace(text)))
}

// editedArguments returns what the approver has typed in the place of a pending call's arguments, or "" if they have changed nothing.
func (v *visit) editedArguments(view *host.View, request *host.ApprovalRequested) (host.JSON, error) {
	typed := v.typed("args")
	if !v.PostForm.Has("args") || typed == indented(request.Call.Args) {
		return "", nil
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(typed), new(json.RawMessage))); ok {
		line := 1 + strings.Count(typed[:max(0, syntax.Offset-1)], "\n")
		return "", badField("args", "this is not JSON, at line %d: %v", line, syntax)
	}
	if mismatch, ok := errors.AsType[*jsonschema.ValidationError](v.checkAgainstTool(view, request, host.JSON(typed))); ok {
		_, causes, _ := strings.Cut(mismatch.Error(), "\n") // The first line names the schema.
		return "", badField("args", "these do not fit the tool's schema:\n%s", event.Cut(causes, 2<<10))
	}
	return host.JSON(typed), nil
}

// checkAgainstTool holds arguments to the schema that the model was given. If the log lacks that, the tool is left to check them.
func (v *visit) checkAgainstTool(view *host.View, request *host.ApprovalRequested, args host.JSON) (err error) {
	for child := request.Child; isSet(child); {
		if view, err = v.view(child); err != nil || view.Approval == nil {
			return err
		}
		child = view.Approval.Child
	}
	sent, err := view.Request(v.Context(), host.ID{}, 0)
	for _, tool := range sent.Tools {
		if tool.Name != request.Call.Tool {
			continue
		}
		validate, err := fold.Termination{Schema: tool.Schema}.Validator()
		if err != nil {
			return err
		}
		return validate(args)
	}
	return err
}
