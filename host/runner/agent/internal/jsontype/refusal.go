package jsontype

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// refusal says what is wrong with a value, in words for the model that wrote it.
type refusal struct {
	path    []string // from the wrong value outwards, each as ".key" or "[index]"
	problem string   // completes a sentence whose subject is that value
}

func (r *refusal) Error() string {
	if len(r.path) == 0 {
		return "the value " + r.problem
	}
	steps := slices.Clone(r.path)
	slices.Reverse(steps)
	return fmt.Sprintf("%.300q %s", strings.TrimPrefix(strings.Join(steps, ""), "."), r.problem)
}

func refuse(format string, args ...any) error { return &refusal{problem: fmt.Sprintf(format, args...)} }

// mustBe refuses in's value for not being what want describes.
func (in input) mustBe(want string) error {
	switch in.kind() {
	case kindObject:
		return refuse("must be %s, and was an object", want)
	case kindArray:
		return refuse("must be %s, and was an array", want)
	}
	return refuse("must be %s, and was %.80s", want, in.json())
}

// underKey places a refusal under a key of an object.
func underKey(key string, err error) error { return under("."+key, err) }

// underIndex places a refusal under an element of an array.
func underIndex(index int, err error) error { return under("["+strconv.Itoa(index)+"]", err) }

func under(step string, err error) error {
	if r, ok := errors.AsType[*refusal](err); ok {
		r.path = append(r.path, step)
	}
	return err
}

// Explain restates a failed validation of a JSON Schema as its first cause, with the place of that. It returns any other error as it is.
func Explain(err error) error {
	failure, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	// Each alternative of a choice fails in its own way, so no one of them is the cause.
	for len(failure.Causes) > 0 && !isChoice(failure) {
		failure = failure.Causes[0]
	}
	problem := failure.ErrorKind.LocalizedString(message.NewPrinter(language.English))
	if isChoice(failure) {
		problem = "it must match one of the alternatives"
	}
	err = refuse("does not fit its schema: %.500s", problem)
	for _, step := range slices.Backward(failure.InstanceLocation) {
		err = underKey(step, err)
	}
	return err
}

func isChoice(failure *jsonschema.ValidationError) bool {
	keywords := failure.ErrorKind.KeywordPath()
	return slices.Contains(keywords, "anyOf") || slices.Contains(keywords, "oneOf")
}
