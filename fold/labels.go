package fold

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode"

	"github.com/refold/refold/eventlog/event"
)

// LabelsPluginID keys a session's [Labels] in [PluginOptions].
const LabelsPluginID event.PluginID = "refold.labels"

// Limits on a session's labels.
const (
	maxLabels     = 16
	maxLabelBytes = 256 // of a key and its value together
)

// Labels are keys and values by which sessions are found. They are pinned facts,
// so a label never changes. Forks and children inherit them.
type Labels map[string]string

// Options returns plugin options that state the labels and nothing else.
func (l Labels) Options() PluginOptions {
	facts := Facts{}
	for key, value := range l {
		facts[key] = marshalJSON(value)
	}
	return PluginOptions{LabelsPluginID: facts}
}

// Validate refuses labels that no session would take.
func (l Labels) Validate() error {
	if len(l) > maxLabels {
		return errTooManyLabels()
	}
	for key, value := range l {
		if err := checkLabel(key, value); err != nil {
			return err
		}
	}
	return nil
}

// checkLabelCount refuses new pins that would give a session too many labels.
func checkLabelCount(recorded, newPins Pins) error {
	if added := len(newPins.Labels()); added > 0 && len(recorded.Labels())+added > maxLabels {
		return errTooManyLabels()
	}
	return nil
}

func errTooManyLabels() error {
	return &InvalidError{"a session", fmt.Sprintf("can have at most %d labels", maxLabels)}
}

func checkLabel(key, value string) error {
	field := fmt.Sprintf("the label %.60q", key)
	if key == "" || strings.Contains(key, "=") || strings.ContainsFunc(key, unicode.IsControl) {
		return &InvalidError{field, "needs a key, with no = or control character in it"}
	}
	return checkText(field, key+value, maxLabelBytes)
}

// Labels reads the labels as recorded. It returns nil if there are none.
func (p Pins) Labels() Labels {
	var labels Labels
	for _, pin := range p {
		if pin.Plugin != LabelsPluginID {
			continue
		}
		var value string
		if err := json.Unmarshal([]byte(pin.Value), &value); err != nil {
			continue
		}
		if labels == nil {
			labels = Labels{}
		}
		labels[pin.Fact] = value
	}
	return labels
}
